# Annealing and momentum. The gain is an inverse temperature: it starts low, where the energy has
# one minimum, and rises to 1 as learning goes on.
from: xor.yaml
groups:
  hidden: {gain: &annealed {init: 1, schedule: 1 - 0.5 * 0.99**epoch}}
  output: {gain: *annealed}
learning:
  optimizer: {momentum: 0.5}
