# A search for better settings of the small resistive network DRN-XS (Scellier 2024), for which
# 3.46% test error is published. Its "test" set is a sixth of the training images, so the choice
# owes nothing to the real test set. mnist_resistive_small.yaml runs the winner.
from: mnist_resistive.yaml
model: {sizes: [1568, 100, 10]}
data:
  transform: {input: [100 * x, -100 * x]}
  test: {fraction: 0.16667}
learning: {epochs: 10}
sweep:
  rate: {set: learning.optimizer.rate, values: [0.003, 0.006, 0.012]}
  decay: {set: learning.optimizer.schedule, values: [0.99**epoch, 0.7**epoch]}
  beta: {set: learning.rule.beta, values: [0.3, 1]}
