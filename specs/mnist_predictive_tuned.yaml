# The settings that mnist_predictive_search.yaml chooses on its validation split.
from: mnist_predictive.yaml
learning:
  optimizer: {rate: 0.002, schedule: "min(min((step + 1) / 30, 1), (300 - step) / 100)"}
