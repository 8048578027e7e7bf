# The Lyapunov function has a minimum only while alpha < 1 + min(beta, size * beta): 2 for beta = 1,
# and 0.5 for beta = -0.1. Members beyond that are marked as diverged, and the others finish.
from: winner_take_all.yaml
dynamics: {duration: 500} # long enough for slow growth to show
record: {stride: 100}
sweep:
  beta: {set: model.beta, values: [1, -0.1]}
  alpha: {set: model.alpha, values: [0.4, 0.6, 1.5, 1.9, 2.1]}
