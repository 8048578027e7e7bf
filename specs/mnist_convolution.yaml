# A convolutional Hopfield network learns MNIST by centred equilibrium propagation.
# The layers are those of Ernoult et al. (2019), which reports about 1.02% test error.
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
model: {type: convolutional, shape: [1, 28, 28], channels: [32, 64], kernel: 5, outputs: 10}
fields:
  layer1: {w: {rate: 0.1}, b: {rate: 0.1}}
dynamics: {integrator: block_descent, duration: 15, tolerance: 0}
data: {type: mnist, augment: {shift: 1}}
learning:
  rule: {type: equilibrium_propagation, beta: 0.25, duration: 5}
  optimizer:
    type: sgd
    rate: 0.05
    weight_decay: 3e-4
    schedule: (1 + cos(pi * step / steps)) / 2
  epochs: 10
  batch: 20
record: {metrics: 100, weights: ends, trajectories: ends, patterns: 4, stride: 5}
