# A control: with the weights from the inputs frozen, XOR is rarely learned in the same time.
from: xor.yaml
energy:
  drive: {w: &small {init: {std: 0.1}}}
  lateral: {w: *small}
  readout: {w: *small}
  bias: {b: *small}
learning: {epochs: 1250}
record: {weights: 100, trajectories: none}
sweep:
  inputs: {set: energy.drive.w.learn, values: {adaptive: true, frozen: false}}
  seed: {count: 10}
