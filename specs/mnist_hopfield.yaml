# A deep Hopfield network learns MNIST by centred equilibrium propagation.
# The recipe is that of Scellier (2024, arXiv:2402.11674), which reports 1.79% test error.
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
model: {type: hopfield, sizes: [784, 1024, 10]}
dynamics: {integrator: block_descent, duration: 15, tolerance: 0}
data: {type: mnist}
learning:
  rule: {type: equilibrium_propagation, beta: 0.2}
  optimizer: {type: sgd, rate: 0.05, schedule: 0.99**epoch}
  epochs: 100
  batch: 16
  reset: previous
record: {metrics: 375, weights: ends, trajectories: none}
