# Coupled learning in 200 flow networks, each on a random graph of its own.
groups:
  nodes: {size: 64}
  sources: {of: nodes, units: [0, 1, 2, 3, 4, 5]}
  targets: {of: nodes, units: [6, 7, 8]}
energy:
  pipes:
    type: resistor
    groups: [nodes, nodes]
    edges: {type: random, count: 144, connected: true}
    g: {init: 1, bounds: [1e-4, 1e6]}
dynamics: {integrator: newton, duration: 3}
data:
  inputs: {sources: [[0, 0.35, -1.3, 0.91, 0.45, -0.54]]}
  targets: {targets: [[0.12, -0.15, 0.26]]}
learning:
  rule: {type: coupled_learning, nudge: 1e-3}
  optimizer: {type: sgd, rate: 1}
  epochs: 1000
record: {metrics: 5, weights: ends, trajectories: none}
sweep:
  seed: {count: 200}
