# A search for better settings of the small resistive network DRN-XS (Scellier 2024), for which
# 3.46% test error is published. Its "test" set is a sixth of the training images, so the choice
# owes nothing to the real test set. mnist_resistive_small.yaml runs the winner.
from: mnist_resistive.yaml
model: {sizes: [1568, 100, 10]}
data:
  transform: {input: [100 * x, -100 * x]}
  test: {fraction: 0.16667}
learning:
  rule: {beta: 0.3}
  optimizer: {schedule: 1 - epoch / 10}
  epochs: 10
sweep:
  gain:
    set: data.transform.input
    values: {30: [30 * x, -30 * x], 60: [60 * x, -60 * x], 100: [100 * x, -100 * x]}
  rate: {set: learning.optimizer.rate, values: [0.01, 0.03, 0.09]}
