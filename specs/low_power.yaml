# A flow network trades error for power (Stern et al. 2024). To the change that coupled learning asks
# for, each pipe adds one that narrows it by the square of its own pressure drop.
groups:
  nodes: {size: 64}
  ground: {of: nodes, units: [0]}
  sources: {of: nodes, units: [5, 18, 33, 47, 60]}
  targets: {of: nodes, units: [11, 28, 52]}
fields:
  drops: {type: difference, of: nodes, edges: {same_as: pipes}}
  power: sum(pipes_g * drops**2)
energy:
  pipes:
    type: pair
    groups: [nodes, nodes]
    edges: {type: random, count: 143, connected: true}
    formula: g * (vi - vj)**2 / 2
    parameters:
      g:
        init: 1
        learn: true
        bounds: [0.1, 10]
        update: -gradient - penalty * free((vi - vj)**2)
      penalty: 0
dynamics: {integrator: newton, duration: 3}
data:
  inputs: {ground: 0, sources: [[0.35, -1.3, 0.91, 0.45, -0.54]]}
  targets: {targets: [[0.12, -0.15, 0.26]]}
learning:
  rule: {type: coupled_learning, nudge: 1e-3}
  optimizer: {type: sgd, rate: 1}
  epochs: 20000
record: {metrics: 100, observe: [power], trajectories: none}
sweep:
  penalty: {set: energy.pipes.parameters.penalty, values: [0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]}
