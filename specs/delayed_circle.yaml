# A delayed network learns a cycle (Baldi and Pineda 1991, appendix): driven by a square wave, its
# two outputs go round a circle in six steps. One sweep over the path is one period of the motion,
# which clengine.unroll lays out in time.
path: {points: 6, ends: periodic}
groups:
  input: {size: 1}
  hidden: {size: 2, activation: tanh}
  output: {size: 2, activation: tanh}
energy:
  drive: {type: delayed_cyclic, groups: [hidden, input], w: &random {init: {type: normal, std: 0.1}}}
  direct: {type: delayed_cyclic, groups: [output, input], w: *random}
  lateral: {type: delayed_cyclic, groups: [hidden, hidden], w: *random}
  readout: {type: delayed_cyclic, groups: [output, hidden], w: *random}
  feedback: {type: delayed_cyclic, groups: [output, output], w: *random}
  leak: {type: integral_leak, group: [hidden, output]}
  teacher: {type: clamp, group: output}
dynamics: {integrator: block_descent, duration: 100, tolerance: 1e-6}
data:
  inputs: {input: [[[1], [1], [1], [-1], [-1], [-1]]]}
  targets:
    output: [[[0, 0.8], [0.693, 0.4], [0.693, -0.4], [0, -0.8], [-0.693, -0.4], [-0.693, 0.4]]]
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.01}
  epochs: 1000
  order: cyclic
record: {trajectories: ends}
