# XOR by contrastive learning (Baldi and Pineda 1991, section 6).
# Each step relaxes the network twice, freely and with a teacher that pulls on the output, and
# moves the weights down the difference between the two energies.
groups:
  input: {size: 2}
  hidden: {size: 3, activation: tanh}
  output: {size: 1, activation: tanh}
energy:
  drive:
    type: quadratic_coupling
    groups: [input, hidden]
    w: &random {init: {type: normal, std: 0.707}}
  lateral: {type: quadratic_coupling, groups: [hidden, hidden], w: *random}
  readout: {type: quadratic_coupling, groups: [hidden, output], w: *random}
  bias: {type: bias, group: [hidden, output], b: *random}
  leak: {type: integral_leak, group: [hidden, output]}
  teacher: {type: teacher_forcing, group: output, gamma: 1}
dynamics: {integrator: {type: rk4, dt: 0.1}, duration: 50, tolerance: 1e-5}
data:
  inputs: {input: [[-1, -1], [-1, 1], [1, -1], [1, 1]]}
  targets: {output: [[-0.99], [0.99], [0.99], [-0.99]]}
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.01}
  epochs: 5000
  order: cyclic
record: {trajectories: 1000}
