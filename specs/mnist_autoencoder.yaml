# An autoencoder whose decoder is the transpose of its encoder, trained by equilibrium propagation.
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
groups:
  input: {shape: [28, 28]}
  code: {size: 32, initial: forward}
fields:
  encoded: {type: linear, of: input, size: 32}
  decoded: {type: linear, of: code, shape: [28, 28], w: {same_as: encoded_w, transpose: true}}
  image: sigmoid(decoded)
energy:
  encode: {type: site, group: code, formula: (v - encoded)**2 / 2}
  teacher: {type: site, group: decoded, formula: softplus(v) - target * v}
dynamics: {integrator: block_descent, duration: 2, tolerance: 0}
data: {type: mnist, target: null, reconstruct: decoded}
learning:
  rule: {type: equilibrium_propagation, beta: 0.001}
  optimizer: {type: adam, rate: 0.005, schedule: 1 - step / steps}
  epochs: 5
  batch: 50
  metrics: {loss: (sigmoid(v) - target)**2}
record: {metrics: 20, weights: ends, trajectories: ends, patterns: 8, observe: [image]}
