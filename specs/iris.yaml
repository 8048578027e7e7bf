# A table with text labels. After the run:  clengine predict results/iris.nc specs/iris.csv
# iris.csv holds Edgar Anderson's measurements in cm, as R. A. Fisher published them in 1936.
model: {type: hopfield, sizes: [4, 32, 3]}
dynamics: {integrator: block_descent, duration: 50}
data:
  inputs:
    input: {file: iris.csv, columns: [sepal length, sepal width, petal length, petal width]}
  targets:
    output: {file: iris.csv, columns: species, one_hot: true}
  transform: {input: (x - mean) / std}
  test: {fraction: 0.3}
learning:
  rule: {type: equilibrium_propagation, beta: 0.2}
  optimizer: {type: sgd, rate: 0.05, schedule: 0.99**epoch}
  epochs: 200
  batch: 5
record: {weights: ends, trajectories: ends, patterns: 8}
