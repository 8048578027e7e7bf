# Coupled oscillators learn XOR (Baldi and Pineda 1991, equations 3.10 to 3.14).
# A unit's state is its phase. -1 and +1 are coded as the phases -pi/2 and +pi/2.
groups:
  input: {size: 3} # two bits, and a reference at +pi/2 that stands in for a bias
  hidden: {size: 4}
  output: {size: 1}
energy:
  drive:
    type: cosine_oscillator
    groups: [input, hidden]
    w: &random {init: {type: normal, std: 0.3}}
  direct: {type: cosine_oscillator, groups: [input, output], w: *random}
  lateral: {type: cosine_oscillator, groups: [hidden, hidden], w: *random}
  readout: {type: cosine_oscillator, groups: [hidden, output], w: *random}
  teacher: {type: cosine_teacher, group: output, gamma: 2}
dynamics: {integrator: {type: rk4, dt: 0.1}, duration: 200, tolerance: 1e-5}
data:
  inputs:
    input:
      - [-1.5708, -1.5708, 1.5708]
      - [-1.5708, 1.5708, 1.5708]
      - [1.5708, -1.5708, 1.5708]
      - [1.5708, 1.5708, 1.5708]
  targets: {output: [[-1.5708], [1.5708], [1.5708], [-1.5708]]}
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.1}
  epochs: 20
  order: cyclic
record: {trajectories: 20}
