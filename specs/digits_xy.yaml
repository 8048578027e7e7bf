# Coupled phases learn scikit-learn's 8 by 8 digits (Wang, Wanjura and Marquardt, arXiv:2402.08579).
# It needs clengine's extra [digits].
dtype: float32
model: {type: xy, sizes: [64, 200, 10]}
# The paper integrates the flow to t = 100. Descent reaches minima of the same energy much sooner.
dynamics: {integrator: block_descent, duration: 100, tolerance: 1e-4}
data:
  type: digits
  transform: {input: pi * (x - 8) / 16, output: pi * (x - 0.5)}
learning:
  rule: {type: equilibrium_propagation, beta: 0.1, variant: positive}
  optimizer: {type: sgd, rate: 0.01}
  epochs: 500
  batch: 250
  reset: fresh
record: {weights: ends, trajectories: none}
