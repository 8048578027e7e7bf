# A periodic 4 by 4 lattice of transistors learns XOR, which no linear network can (Dillavou et al.
# 2024). Its currents have no energy. Each gate compares the drop across its own channel in a free
# and a clamped copy of the network, as the hardware does.
groups:
  nodes: {size: 16}
  bits: {of: nodes, units: [12, 1]}
  supply: {of: nodes, units: [10, 4]}
fields:
  answer: {type: difference, of: nodes, edges: [[14, 9]]}
energy:
  channels:
    type: transistor
    groups: [nodes, nodes]
    edges: {type: lattice, shape: [4, 4], periodic: true}
    gate:
      init: 1.2
      bounds: [0.72, 6]
      update: free((vi - vj)**2) - positive((vi - vj)**2)
dynamics: {integrator: newton, duration: 30}
data:
  inputs:
    bits: [[0, 0], [0, 0.45], [0.45, 0], [0.45, 0.45]]
    supply: [[0.11, 0.33], [0.11, 0.33], [0.11, 0.33], [0.11, 0.33]]
  targets: {answer: [[0], [-0.087], [-0.087], [0]]}
learning:
  rule: {type: coupled_learning, nudge: 0.01}
  optimizer: {type: sgd, rate: 2000}
  batch: 4
  epochs: 1000
record: {metrics: 10, trajectories: ends}
