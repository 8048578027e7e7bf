# Predictive coding through four hidden layers, written with fields, with a softmax read-out.
# Each phase starts from the forward pass, where every prediction is met and the energy is 0.
# MNIST is downloaded once. To use your own copy: --set data.path=FOLDER
dtype: float32
groups:
  input: {shape: [28, 28]}
  first: {size: 128, initial: forward}
  second: {size: 128, initial: forward}
  third: {size: 128, initial: forward}
  fourth: {size: 128, initial: forward}
fields:
  drive1: {type: linear, of: input, size: 128}
  drive2: {type: linear, of: first, size: 128}
  drive3: {type: linear, of: second, size: 128}
  drive4: {type: linear, of: third, size: 128}
  output: {type: linear, of: fourth, size: 10}
energy:
  error1: {type: site, group: first, formula: "(v - max(drive1, 0))**2 / 2"}
  error2: {type: site, group: second, formula: "(v - max(drive2, 0))**2 / 2"}
  error3: {type: site, group: third, formula: "(v - max(drive3, 0))**2 / 2"}
  error4: {type: site, group: fourth, formula: "(v - max(drive4, 0))**2 / 2"}
  teacher: {type: cross_entropy, group: output}
dynamics: {integrator: {type: euler, dt: 0.1}, duration: 0.1, tolerance: 0} # free: at rest already
data: {type: mnist, transform: {input: (x - 0.1307) / 0.3081}}
learning:
  rule: {type: equilibrium_propagation, beta: 0.1, variant: positive, duration: 2}
  optimizer: {type: adam, rate: 0.001, schedule: 1 - step / steps}
  epochs: 3
  batch: 64
record: {metrics: 20, weights: ends, trajectories: none}
