# A 784-25-10 network, one image per update.
dtype: float32
groups:
  input: {size: 784}
  hidden: {size: 25, activation: sigmoid}
  output: {size: 10, activation: sigmoid}
energy:
  drive: {type: quadratic_coupling, groups: [input, hidden], w: &random {init: {type: normal, std: 0.05}}}
  readout: {type: quadratic_coupling, groups: [hidden, output], w: *random}
  bias: {type: bias, group: [hidden, output]}
  leak: {type: integral_leak, group: [hidden, output]}
  teacher: {type: clamp, group: output}
dynamics: {integrator: block_descent, duration: 10, tolerance: 0}
data: {type: mnist, input: input, target: output, test: 0}
learning: {rule: contrastive, optimizer: {type: sgd, rate: 0.05}, epochs: 1, order: cyclic}
record: {metrics: 1000, weights: ends, trajectories: none}
