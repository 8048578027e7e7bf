# A network with separate forward and feedback weights learns scikit-learn's digits by three rules.
# `rule: exact` is recurrent backpropagation. `rule: local` is vector-field propagation (Scellier et
# al., arXiv:1808.04873), and with `feedback: fixed` that is feedback alignment.
# It needs clengine's extra [digits].
groups:
  input: {shape: [8, 8]}
  hidden: {size: 32, activation: tanh}
  output: {size: 10}
energy:
  drive:
    type: directed_coupling
    groups: [input, hidden]
    w: &local
      init: {type: normal, std: 0.5, scale: fan_in}
      update: free(vi) * (positive(vj) - negative(vj)) / 0.2 # over twice beta
  readout: {type: directed_coupling, groups: [hidden, output], w: *local}
  feedback: {type: directed_coupling, groups: [output, hidden], w: *local}
  bias: {type: bias, group: [hidden, output]}
  leak: {type: integral_leak, group: [hidden, output]}
  teacher: {type: teacher_forcing, group: output}
dynamics: {integrator: {type: euler, dt: 0.5}, tolerance: 1e-6}
data: {type: digits, transform: {input: x / 16 - 0.3}}
learning:
  optimizer: {type: sgd, rate: 0.05}
  epochs: 30
  batch: 10
record: {gradient_angle: 50, metrics: 100, weights: ends, trajectories: none}
sweep:
  rule:
    set: learning.rule
    values: {exact: recurrent_backprop, local: {type: equilibrium_propagation, beta: 0.1}}
  feedback: {set: energy.feedback.w.learn, values: {learned: true, fixed: false}}
