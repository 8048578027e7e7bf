# A network of resistors tells three of scikit-learn's digits apart by coupled learning. Each pixel
# is a voltage across a pair of nodes, and the largest of three other drops names the digit. The
# sizes follow NachiStern/MNIST-Contrasive-Local-Learning-Networks. It needs the extra [digits].
groups:
  nodes: {size: 300}
fields:
  input: {type: difference, of: nodes, edges: {type: random, count: 64}}
  output: {type: difference, of: nodes, edges: {type: random, count: 3}}
energy:
  wires:
    type: resistor
    groups: [nodes, nodes]
    edges: {type: random, count: 1500, connected: true}
    g: {init: 1, bounds: [1e-3, 1e3]}
dynamics: {integrator: newton, duration: 1, tolerance: 0} # it is linear, so one step solves it
data:
  type: digits
  classes: [0, 1, 2]
  transform: {input: (x - mean) / 16, output: (x - 1/3) / 4}
learning:
  rule: {type: coupled_learning, nudge: 1e-3}
  optimizer: {type: adam, rate: 0.03}
  epochs: 20
  batch: 30
record: {weights: ends, trajectories: none}
