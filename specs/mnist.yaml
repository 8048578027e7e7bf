# Contrastive Hebbian learning of handwritten digits, in a 784-25-10 network.
# The images are downloaded once. To use a copy of your own: --set data.path=FOLDER
dtype: float32
model:
  type: layered
  sizes: [784, 25, 10]
  activation: sigmoid
  w: {init: {type: normal, std: 0.1}}
  teacher: clamp
# Each layer in turn jumps to its exact minimum, given its neighbours.
dynamics: {integrator: block_descent, duration: 30, tolerance: 1e-4}
data: {type: mnist, input: input, target: output}
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.05, schedule: 0.8**epoch}
  epochs: 15
record: {metrics: 1000, weights: 60000, trajectories: ends, patterns: 16}
