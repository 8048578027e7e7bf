# The oscillating teacher with a window: the signal is averaged over four periods, then applied.
from: oscillating.yaml
learning:
  rule: {tau_s: null, tau_w: null, window: 4}
  optimizer: {type: sgd, rate: 0.16}
