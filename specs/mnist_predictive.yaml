# Predictive coding on MNIST. Each phase starts from the forward pass, where the energy is 0.
# With a small beta the rule's gradient is backpropagation's: see `clengine gradcheck`.
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
model: {type: predictive_coding, sizes: [784, 300, 300, 10]}
dynamics: {integrator: {type: euler, dt: 0.2}, duration: 10, tolerance: 0} # always 50 steps
data:
  type: mnist
  train: 19200 # 300 updates, after which the jpc library's example reports 95.9% accuracy
  transform: {input: (x - 0.1307) / 0.3081} # the mean and spread over all pixels
learning:
  rule: {type: equilibrium_propagation, beta: 0.1, variant: positive}
  optimizer: {type: adam, rate: 0.001}
  epochs: 1
  batch: 64
record: {metrics: 10, weights: ends, trajectories: none}
