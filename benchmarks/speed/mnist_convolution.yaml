# A convolutional Hopfield network trained by centred equilibrium propagation, on 2,000 images.
dtype: float32
groups:
  input: {shape: [1, 28, 28]}
  first: {shape: [32, 12, 12], activation: hard_sigmoid}
  second: {shape: [64, 4, 4], activation: hard_sigmoid}
  output: {size: 10}
fields:
  filtered1: {type: convolution, of: input, channels: 32, kernel: 5, w: {type: uniform, low: -0.2, high: 0.2}}
  pooled1: {type: pool, of: filtered1, kernel: 2}
  filtered2: {type: convolution, of: first, channels: 64, kernel: 5, w: &small {type: uniform, low: -0.035, high: 0.035}}
  pooled2: {type: pool, of: filtered2, kernel: 2}
energy:
  link1: {type: site, group: first, formula: -v * pooled1}
  link2: {type: site, group: second, formula: -v * pooled2}
  readout: {type: quadratic_coupling, groups: [second, output], w: *small}
  bias: {type: bias, group: output}
  leak: {type: integral_leak, group: [first, second, output]}
  teacher: {type: teacher_forcing, group: output}
dynamics: {integrator: block_descent, duration: 15, tolerance: 0}
data: {type: mnist, input: input, target: output, train: 2000, test: 0}
learning:
  rule: {type: equilibrium_propagation, beta: 0.25, duration: 5}
  optimizer: {type: sgd, rate: 0.02}
  epochs: 1
  batch: 20
  order: cyclic
record: {metrics: 10, weights: ends, trajectories: none}
