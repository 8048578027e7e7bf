# The oscillating teacher (Baldi and Pineda 1991, section 5): states and weights move together and
# are never reset. Each synapse integrates its Hebbian signal, with a sign that follows the teacher.
# For other waves: --set learning.rule.duty=0.25, or --set learning.rule.wave=sine
from: xor.yaml
energy:
  drive: {w: &random {init: {std: 0.3}}}
  lateral: {w: *random}
  readout: {w: *random}
  bias: {b: *random}
  teacher: {gamma: 2}
dynamics: {integrator: {type: euler, dt: 0.1}}
learning:
  rule: {type: oscillating, period: 100, periods_per_pattern: 2, tau_s: 200, tau_w: 2500}
  epochs: 750
  order: random # in a fixed order, the network learns to lean on the state that it inherits
# loss is read from the motion, which may linger in the last pattern's basin. train_loss starts from
# u = 0, which learning never does: nearly every seed gets there, and about half stay there.
seed: 1
record: {evaluate: train}
