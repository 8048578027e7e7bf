# A sheet of springs learns a motion by coupled learning. At first the tip sinks when the handle is
# pushed to the right, and rises when it is pushed to the left. It is to do the opposite. Rest
# lengths and stiffnesses learn.
groups:
  nodes:
    size: 16
    components: 2
    initial: [
      [0.0, 0.0], [1.0, 0.0], [2.0, 0.0], [3.0, 0.0],
      [0.5, 0.866], [1.5, 0.866], [2.5, 0.866], [3.5, 0.866],
      [1.0, 1.732], [2.0, 1.732], [3.0, 1.732], [4.0, 1.732],
      [1.5, 2.598], [2.5, 2.598], [3.5, 2.598], [4.5, 2.598],
    ]
  anchors: {of: nodes, units: [0, 3]}
  handle: {of: nodes, units: [12]}
  tip: {of: nodes, units: [10]}
energy:
  springs:
    type: spring
    groups: [nodes, nodes]
    edges: {type: lattice, shape: [4, 4], triangular: true}
    k: {init: 1, learn: true, rate: 100, bounds: [0.02, 5]}
    length: {init: 1, bounds: [0.5, 1.5]}
dynamics: {integrator: newton, duration: 20}
data:
  inputs:
    anchors: [[[0, 0], [3, 0]], [[0, 0], [3, 0]]]
    handle: [[[1.7, 2.598]], [[1.3, 2.598]]]
  targets:
    tip: [[[3.1, 1.762]], [[2.9, 1.702]]]
learning:
  rule: {type: coupled_learning, nudge: 0.01}
  optimizer: {type: sgd, rate: 0.1}
  epochs: 2000
  batch: 2
record: {weights: 20, trajectories: ends}
