# A deep Hopfield network trained by centred equilibrium propagation.
dtype: float32
groups:
  input: {size: 784}
  hidden: {size: 1024, activation: hard_sigmoid}
  output: {size: 10}
energy:
  drive: {type: quadratic_coupling, groups: [input, hidden], w: &random {init: {type: uniform, low: -0.022, high: 0.022}}}
  readout: {type: quadratic_coupling, groups: [hidden, output], w: *random}
  bias: {type: bias, group: [hidden, output]}
  leak: {type: integral_leak, group: [hidden, output]}
  teacher: {type: teacher_forcing, group: output}
dynamics: {integrator: block_descent, duration: 15, tolerance: 0}
data: {type: mnist, input: input, target: output, test: 0}
learning:
  rule: {type: equilibrium_propagation, beta: 0.2}
  optimizer: {type: sgd, rate: 0.05}
  epochs: 1
  batch: 16
  order: cyclic
record: {metrics: 75, weights: ends, trajectories: none}
