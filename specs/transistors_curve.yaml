# The lattice of transistors_xor.yaml learns the hump 0.6 x (0.45 - x) of one input voltage. A linear
# network answers with a straight line, and the best one is off by 0.015, or half of the hump.
groups:
  nodes: {size: 16}
  input: {of: nodes, units: [14]}
  ground: {of: nodes, units: [7]}
  supply: {of: nodes, units: [0]}
fields:
  answer: {type: difference, of: nodes, edges: [[13, 12]]}
energy:
  channels:
    type: transistor
    groups: [nodes, nodes]
    edges: {type: lattice, shape: [4, 4], periodic: true}
    gate:
      init: 1.3
      bounds: [0.9, 6]
      update: free((vi - vj)**2) - positive((vi - vj)**2)
dynamics: {integrator: newton, duration: 30}
data:
  inputs: {input: [[0], [0.075], [0.15], [0.225], [0.3], [0.375], [0.45]], ground: 0, supply: 0.45}
  targets: {answer: [[0], [0.016875], [0.027], [0.030375], [0.027], [0.016875], [0]]}
learning:
  rule: {type: coupled_learning, nudge: 0.01}
  optimizer: {type: sgd, rate: 3000}
  batch: 7
  epochs: 1500
record: {metrics: 10, patterns: 7, trajectories: ends}
