# The Boltzmann machine's rule beside its deterministic form (Baldi and Pineda 1991), on XOR.
# The energy, the first weights and the rate are the same. With tanh, the leak is the entropy of a
# unit of ±1, so the deterministic network is the mean field of the stochastic one.
from: xor.yaml
energy:
  teacher: {type: clamp, group: output}
data:
  targets: {output: [[-1], [1], [1], [-1]]}
learning: {epochs: 1000}
record: {trajectories: none, evaluate: train}
sweep:
  units:
    values:
      deterministic: {}
      stochastic:
        groups.hidden: {size: 3, values: [-1, 1]}
        groups.output: {size: 1, values: [-1, 1]}
        dynamics: {integrator: gibbs, duration: 120, average: 100}
  seed: {count: 16}
