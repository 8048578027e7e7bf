# An initial-state task: the pattern is where the motion starts, and there is no input.
# Eight units learn three memories, and to correct any one wrong bit in them.
groups:
  units: {size: 8, activation: tanh}
energy:
  coupling: {type: quadratic_coupling, groups: [units, units], w: {init: {type: normal, std: 0.1}}}
  leak: {type: integral_leak, group: units}
  teacher: {type: teacher_forcing, group: units}
dynamics: {integrator: {type: rk4, dt: 0.1}, duration: 50, tolerance: 1e-5}
data:
  initial:
    units: # the memories a, b, c with bit 0 flipped, then with bit 1 flipped, and so on
      - [-1,  1,  1,  1, -1, -1, -1, -1]
      - [-1,  1, -1, -1,  1,  1, -1, -1]
      - [-1, -1,  1, -1,  1, -1,  1, -1]
      - [ 1, -1,  1,  1, -1, -1, -1, -1]
      - [ 1, -1, -1, -1,  1,  1, -1, -1]
      - [ 1,  1,  1, -1,  1, -1,  1, -1]
      - [ 1,  1, -1,  1, -1, -1, -1, -1]
      - [ 1,  1,  1, -1,  1,  1, -1, -1]
      - [ 1, -1, -1, -1,  1, -1,  1, -1]
      - [ 1,  1,  1, -1, -1, -1, -1, -1]
      - [ 1,  1, -1,  1,  1,  1, -1, -1]
      - [ 1, -1,  1,  1,  1, -1,  1, -1]
      - [ 1,  1,  1,  1,  1, -1, -1, -1]
      - [ 1,  1, -1, -1, -1,  1, -1, -1]
      - [ 1, -1,  1, -1, -1, -1,  1, -1]
      - [ 1,  1,  1,  1, -1,  1, -1, -1]
      - [ 1,  1, -1, -1,  1, -1, -1, -1]
      - [ 1, -1,  1, -1,  1,  1,  1, -1]
      - [ 1,  1,  1,  1, -1, -1,  1, -1]
      - [ 1,  1, -1, -1,  1,  1,  1, -1]
      - [ 1, -1,  1, -1,  1, -1, -1, -1]
      - [ 1,  1,  1,  1, -1, -1, -1,  1]
      - [ 1,  1, -1, -1,  1,  1, -1,  1]
      - [ 1, -1,  1, -1,  1, -1,  1,  1]
  targets:
    units: [
      &a [0.9, 0.9, 0.9, 0.9, -0.9, -0.9, -0.9, -0.9],
      &b [0.9, 0.9, -0.9, -0.9, 0.9, 0.9, -0.9, -0.9],
      &c [0.9, -0.9, 0.9, -0.9, 0.9, -0.9, 0.9, -0.9],
      *a, *b, *c, *a, *b, *c, *a, *b, *c, *a, *b, *c, *a, *b, *c, *a, *b, *c, *a, *b, *c,
    ]
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.02}
  epochs: 100
  order: cyclic
record: {trajectories: ends}
