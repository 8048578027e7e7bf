# One update after each relaxation: anti-Hebbian after the free one, Hebbian after the forced one.
# The first disturbs the second, so the rate must be small beside gamma.
from: xor.yaml
energy:
  teacher: {gamma: 2}
learning: {rule: alternating, optimizer: {rate: 0.02}, epochs: 2500}
