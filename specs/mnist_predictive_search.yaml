# A search for better settings of mnist_predictive.yaml, with the same network and 300 updates.
# Its "test" set is held out from the training images, so the choice owes nothing to the real one.
from: mnist_predictive.yaml
data: {train: 24000, test: {fraction: 0.2}}
sweep:
  rate: {set: learning.optimizer.rate, values: [0.001, 0.002, 0.004]}
  shape:
    set: learning.optimizer.schedule
    values: {flat: 1, trapezoid: "min(min((step + 1) / 30, 1), (300 - step) / 100)"}
