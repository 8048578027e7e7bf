# A fully visible Boltzmann machine recovers the couplings that made its data.
# spins.csv has 4,000 exact draws from a ring of 8 spins at temperature 1, with no field. From each
# spin to the next, the couplings are 0.8, -0.6, 0.4, -0.2, 0.7, -0.5, 0.3 and -0.1.
groups:
  spins: {size: 8, values: [-1, 1]}
energy:
  link: {type: quadratic_coupling, groups: [spins, spins], w: {init: 0}}
  data: {type: clamp, group: spins}
dynamics: {integrator: gibbs, duration: 10, average: 5}
data: {targets: {spins: {file: spins.csv}}}
learning:
  rule: contrastive
  optimizer: {type: sgd, rate: 0.1, schedule: 1 - step / steps}
  epochs: 20
  batch: 50
record: {trajectories: none}
