# One sigma-pi unit learns XOR with no hidden units, through the product of both inputs.
from: xor.yaml
groups: {hidden: null}
energy:
  drive: {groups: [input, output], w: &small {init: {type: normal, std: 0.1}}}
  triple: {type: higher_order, groups: [input, input, output], w: *small}
  lateral: null
  readout: null
  bias: {group: output, b: *small}
  leak: {group: output}
learning: {optimizer: {rate: 0.05}, epochs: 1000}
