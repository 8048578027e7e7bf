# The deterministic Boltzmann machine: the teacher clamps the output.
# hard holds it at the target from the start; relaxing lets it move there.
from: xor.yaml
energy:
  teacher: {type: clamp, group: output}
sweep:
  mode: {set: energy.teacher.mode, values: [hard, relaxing]}
