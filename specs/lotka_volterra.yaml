# A Cohen-Grossberg system: populations with du/dt = u (-u + W u + I) learn XOR.
# The mobility changes the way to a minimum, but neither the energy nor the rule.
from: xor.yaml
groups:
  # Zero is a fixed point of a population, so the phases start above it.
  hidden: {size: 4, activation: identity, mobility: u, initial: 0.5}
  output: {activation: identity, mobility: u, initial: 0.5}
energy:
  drive: {w: &random {init: {type: normal, std: 0.2}}}
  direct: {type: quadratic_coupling, groups: [input, output], w: *random}
  lateral: {w: *random}
  readout: {w: *random}
  bias: {b: 0.3}
  teacher: {gamma: 0.5}
dynamics: {duration: 100}
data:
  targets: {output: [[0.2], [0.8], [0.8], [0.2]]}
learning: {optimizer: {rate: 0.05}, epochs: 2000}
