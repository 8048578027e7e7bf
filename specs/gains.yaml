# Gains and time constants are parameters of the energy too, and learn by the same rule.
from: xor.yaml
groups:
  hidden: {gain: &learned {init: 1, learn: true, rate: 0.01, bounds: [0.1, 10]}}
  output: {gain: *learned}
energy:
  leak: {tau: *learned}
