# A short XOR run that keeps the weights of every step, to study its contrast landscape:
#   clengine run specs/basins.yaml
#   clengine probe results/basins.nc
# To go on from one of its steps, begin a spec with
#   from: {file: ../results/basins.nc, at: {step: 500}}
from: xor.yaml
learning: {epochs: 1000}
record: {metrics: 1, weights: 1, trajectories: none}
