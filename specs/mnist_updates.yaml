# One combined update per image, beside two sequential ones: anti-Hebbian, then Hebbian.
# The sequential clamped phase sees weights that the first half has already changed, so it needs a
# far smaller rate. train_contrast is the cost on the training set after each epoch.
from: mnist.yaml
record: {evaluate: [train, test], trajectories: none}
sweep:
  update:
    set: learning
    values:
      combined: {rule: contrastive, optimizer: {type: sgd, rate: 0.05}, epochs: 5}
      sequential: {rule: alternating, optimizer: {type: sgd, rate: 0.001}, epochs: 5}
