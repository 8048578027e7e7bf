# With alpha below 1 the teacher's force, abs(error)**alpha, has infinite slope at the target.
from: xor.yaml
energy:
  teacher: {alpha: 0.3333333333333333}
