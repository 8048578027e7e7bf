# An Ising machine learns scikit-learn's digits by equilibrium propagation, after Laydevant et al.
# (2024). Every phase is annealed. It needs clengine's extra [digits].
groups:
  input: {shape: [8, 8]}
  hidden: {size: 120, values: [-1, 1]}
  output: {size: 10, values: [-1, 1]}
energy:
  drive: {type: quadratic_coupling, groups: [input, hidden], w: {type: normal, std: 0.8}}
  readout: {type: quadratic_coupling, groups: [hidden, output], w: {type: normal, std: 0.02}}
  bias: {type: bias, group: [hidden, output]}
  teacher: {type: teacher_forcing, group: output}
dynamics: {integrator: gibbs, duration: 30, average: 20, temperature: 1 + 2 * exp(-t / 2)}
data: {type: digits, transform: {input: x / 8 - 0.6, output: 2 * x - 1}}
learning:
  rule: {type: equilibrium_propagation, beta: 2, variant: positive}
  optimizer: {type: sgd, rate: 0.1, schedule: 1 - step / steps}
  epochs: 10
  batch: 10
record: {weights: ends, trajectories: none}
