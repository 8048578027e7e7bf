# Directed ageing: a jammed network of springs is held compressed by 0.1% along both sides, and each
# bond softens in proportion to the energy that it stores. There is no teacher. The bonds that resist
# compression go first, so the Poisson ratio falls below 0. docs/mechanics.md shows how to read it.
model: {type: packing, size: 128}
energy:
  springs:
    k: {learn: true, update: -free(k * v**2 / 2), bounds: [0.001, null]}
data:
  inputs: {strain_x: [[-0.001]], strain_y: [[-0.001]]}
learning:
  rule: local
  optimizer: {type: sgd, rate: 20000}
  epochs: 100
record: {weights: 10, trajectories: ends}
