# Figure 3 of Baldi and Pineda: contrast and loss against steps, for teachers of rising strength.
# A stronger teacher learns sooner. The spikes in the loss are jumps between basins:
#   clengine probe results/figure3.nc --at gamma=1 --at seed=0
from: xor.yaml
record: {weights: 100, trajectories: none}
sweep:
  gamma: {set: energy.teacher.gamma, values: [0.1, 0.5, 1, 2]}
  seed: {count: 5}
