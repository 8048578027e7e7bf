# A flow network learns allostery by coupled learning: pressures at five nodes are to give chosen
# pressures at three others. Each pipe sees only the drop across itself.
groups:
  nodes: {size: 64}
  ground: {of: nodes, units: [0]}
  sources: {of: nodes, units: [5, 18, 33, 47, 60]}
  targets: {of: nodes, units: [11, 28, 52]}
energy:
  pipes:
    type: resistor
    groups: [nodes, nodes]
    edges: {type: random, count: 143, connected: true}
    g: {init: 1, bounds: [1e-4, 1e6]}
dynamics: {integrator: newton, duration: 3} # the network is linear, so one step solves it
data:
  inputs: {ground: 0, sources: [[0.35, -1.3, 0.91, 0.45, -0.54]]}
  targets: {targets: [[0.12, -0.15, 0.26]]}
learning:
  rule: {type: coupled_learning, nudge: 1e-3}
  optimizer: {type: sgd, rate: 1}
  epochs: 1000
record: {weights: 10, trajectories: ends}
