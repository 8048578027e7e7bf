# A Lagrange machine (Baldi and Pineda 1991, appendix): three coupled anharmonic oscillators learn
# to move the output along a target curve. A phase is a whole path of stationary action, and as
# that is a saddle, Newton's method finds it.
path: {points: 41, dt: 0.1, ends: fixed} # or free, or fixed_start
groups:
  hidden: {size: 2}
  output: {size: 1}
energy:
  motion:
    type: action
    group: [hidden, output]
    lagrangian: v_dot**2/2 - k*v**2/2 - kappa*v**4/4 + v*(b + c*cos(pi*t/2) + s*sin(pi*t/2))
    parameters:
      k: 1
      kappa: 0.1
      b: &learned {init: {type: normal, std: 0.1}, learn: true}
      c: *learned
      s: *learned
  lateral: {type: quadratic_coupling, groups: [hidden, hidden], w: *learned}
  readout: {type: quadratic_coupling, groups: [hidden, output], w: *learned}
  teacher: {type: teacher_forcing, group: output, gamma: 0.01}
dynamics: {integrator: newton, duration: 20, tolerance: 1e-10}
data:
  targets:
    output: [[ # (1 - cos(pi t / 2)) / 4
      [0.0], [0.0031], [0.0122], [0.0272], [0.0477], [0.0732], [0.1031], [0.1365], [0.1727],
      [0.2109], [0.25], [0.2891], [0.3273], [0.3635], [0.3969], [0.4268], [0.4523], [0.4728],
      [0.4878], [0.4969], [0.5], [0.4969], [0.4878], [0.4728], [0.4523], [0.4268], [0.3969],
      [0.3635], [0.3273], [0.2891], [0.25], [0.2109], [0.1727], [0.1365], [0.1031], [0.0732],
      [0.0477], [0.0272], [0.0122], [0.0031], [0.0],
    ]]
learning:
  rule: {type: contrastive, start: free}
  optimizer: {type: sgd, rate: 2}
  epochs: 2000
record: {trajectories: 500}
