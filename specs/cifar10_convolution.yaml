# A convolutional Hopfield network for CIFAR-10, after Laborieux et al. (2021), which reports 11.7%
# test error. It has not been trained with clengine, and needs a GPU: --backend jax
# Give it the binary version of the data: --set data.path=cifar-10-binary.tar.gz
dtype: float32
model:
  type: convolutional
  shape: [3, 32, 32]
  channels: [128, 256, 512, 512]
  kernel: 3
  padding: [1, 1, 1, 0]
  outputs: 10
groups: # each state is half of its drive, within 0 and 1
  hidden1: {gain: 0.5}
  hidden2: {gain: 0.5}
  hidden3: {gain: 0.5}
  hidden4: {gain: 0.5}
fields:
  layer1: {w: {rate: 0.25}, b: {rate: 0.25}}
  layer2: {w: {rate: 0.15}, b: {rate: 0.15}}
  layer3: {w: {rate: 0.1}, b: {rate: 0.1}}
  layer4: {w: {rate: 0.08}, b: {rate: 0.08}}
dynamics: {integrator: {type: euler, dt: 1}, duration: 250, tolerance: 0} # all layers at once
data:
  type: cifar10
  path: cifar-10-binary.tar.gz
  transform: {input: (x - mean) / (3 * std)}
  augment: {shift: 4, flip: true}
learning:
  rule: {type: equilibrium_propagation, beta: 1, duration: 25}
  optimizer:
    type: sgd
    rate: 0.05
    momentum: 0.9
    weight_decay: 3e-4
    schedule: 1e-4 + (1 + cos(pi * min(epoch, 100) / 100)) / 2
  epochs: 120
  batch: 128
record: {metrics: 50, weights: ends, trajectories: none}
