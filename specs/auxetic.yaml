# A jammed network of springs learns a negative Poisson ratio by coupled learning. The width of its
# periodic box is strained by 1%, and the height is free. At first the height moves the other way.
# It is to follow the width by half, which is a Poisson ratio of -0.5. Stiffnesses learn.
model: {type: packing, size: 64}
fields:
  poisson: -strain_y / strain_x
energy:
  springs:
    k: {learn: true, bounds: [0.01, 10]}
data:
  inputs: {strain_x: [[0.01], [-0.01]]}
  targets: {strain_y: [[0.005], [-0.005]]}
learning:
  rule: {type: coupled_learning, nudge: 0.01}
  optimizer: {type: adam, rate: 0.03, epsilon: 1e-12} # the energies are about 1e-5
  epochs: 150
  batch: 2
record: {observe: [poisson], weights: 10, trajectories: ends, evaluate: []}
