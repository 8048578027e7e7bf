# A network of resistors and diodes learns MNIST by centred equilibrium propagation.
# The recipe is DRN-1H of Scellier (2024, arXiv:2402.11674), which reports 1.57% test error.
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
model: {type: resistive, sizes: [1568, 1024, 10]}
dynamics: {integrator: block_descent, duration: 4, tolerance: 0}
data:
  type: mnist
  # A conductance cannot be negative, so each pixel drives two nodes, with opposite voltages.
  transform: {input: [480 * x, -480 * x]}
learning:
  rule: {type: equilibrium_propagation, beta: 1}
  optimizer: {type: sgd, rate: 0.006, schedule: 0.99**epoch}
  epochs: 50
  batch: 4
  reset: previous
record: {metrics: 1500, weights: ends, trajectories: none}
