# A restricted Boltzmann machine learns MNIST by persistent contrastive divergence. With 16 hidden
# units it can be scored exactly: clengine.log_likelihood(result, "test").mean()
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
groups:
  visible: {shape: [28, 28], values: [0, 1]}
  hidden: {size: 16, values: [0, 1]}
energy:
  link:
    type: quadratic_coupling
    groups: [visible, hidden]
    w: {type: uniform, low: -0.346, high: 0.346}
  bias: {type: bias, group: [visible, hidden], b: {rate: 0.2}}
  data: {type: clamp, group: visible}
dynamics: {integrator: gibbs, duration: 1}
data: {type: mnist, input: null, target: null, reconstruct: visible, transform: {visible: x > 0.5}}
learning:
  rule: {type: contrastive_divergence, persistent: true}
  optimizer: {type: sgd, rate: 0.01, schedule: 1 - step / steps}
  epochs: 100
  batch: 100
record: {metrics: 600, weights: ends, trajectories: none, evaluate: []}
