# A restricted Boltzmann machine trained by persistent contrastive divergence.
dtype: float32
groups:
  visible: {size: 784, values: [0, 1]}
  hidden: {size: 500, values: [0, 1]}
energy:
  link: {type: quadratic_coupling, groups: [visible, hidden], w: {type: normal, std: 0.01}}
  bias: {type: bias, group: [visible, hidden]}
  data: {type: clamp, group: visible}
dynamics: {integrator: gibbs, duration: 1}
data: {type: mnist, input: null, target: null, reconstruct: visible, test: 0, transform: {visible: x > 0.5}}
learning:
  rule: {type: contrastive_divergence, persistent: true}
  optimizer: {type: sgd, rate: 0.01}
  epochs: 1
  batch: 100
  order: cyclic
record: {metrics: 20, weights: ends, trajectories: none}
