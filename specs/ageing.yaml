# Directed ageing: a jammed network of springs is held under compression, and each bond softens in
# proportion to the energy that it stores. There is no teacher. The bonds that resist compression
# go first, so the Poisson ratio falls below 0.
model: {type: packing, size: 64}
energy:
  springs:
    k: {learn: true, update: -free(k * v**2 / 2)}
data:
  inputs: {strain_x: [[-0.02]], strain_y: [[-0.02]]}
learning:
  rule: local
  optimizer: {type: sgd, rate: 200}
  epochs: 300
record: {weights: 10, trajectories: ends}
