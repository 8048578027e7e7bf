# Coupled learning with no wait for equilibrium. A free and a clamped copy of the flow network of
# allostery.yaml each go on from their own pressures, and the pipes learn all the while. The sweep
# is over how long the pressures relax for each update. Learning slows, and then stops.
from: allostery.yaml
dynamics: {integrator: {type: euler, dt: 0.01}, duration: 0.01, tolerance: 0}
learning:
  rule: {nudge: 0.1}
  reset: each_phase
  optimizer: {rate: 0.01}
  epochs: 200000
# A score would start from rest, and last for one step. The loss is that of the free copy.
record: {metrics: 100, weights: 10000, trajectories: none, evaluate: []}
sweep:
  relaxation:
    set: [dynamics.duration, dynamics.integrator.dt]
    values: [1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7]
