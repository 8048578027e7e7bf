# The soft clamp: the other units see the target, while the output follows its own field, and the
# rule reads that state. The update is then not the gradient of the contrast, yet it learns.
from: xor.yaml
energy:
  drive: {w: &small {init: {std: 0.1}}}
  lateral: {w: *small}
  readout: {w: *small}
  bias: {b: *small}
  teacher: {type: clamp, group: output, mode: soft}
learning: {optimizer: {rate: 0.03}, epochs: 2500}
