# XOR with synapses that cannot grow past ±2, by all four parts of the plugin.
model: {type: shortcuts, sizes: [2, 4, 1], limit: 2}
dynamics: {integrator: {type: legendre, stages: 3, dt: 1}, duration: 100, tolerance: 1e-6}
data:
  inputs: {input: [[-1, -1], [-1, 1], [1, -1], [1, 1]]}
  targets: {output: [[-0.8], [0.8], [0.8], [-0.8]]}
learning:
  rule: {type: three_point, beta: 0.1}
  optimizer: {type: sgd, rate: 0.05}
  epochs: 1000
record: {trajectories: none, metrics: 4}
