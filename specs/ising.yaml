# The Ising model on a 64 by 64 periodic lattice, on both sides of its transition at 2.269.
# Onsager's solution gives its energy and magnetisation.
dtype: float32
groups:
  spins: {shape: [64, 64], values: [-1, 1], initial: 1}
fields:
  magnetisation: mean(spins)
energy:
  bonds:
    type: quadratic_coupling
    groups: [spins, spins]
    edges: {type: lattice, shape: [64, 64], periodic: true}
    w: {init: 1, shared: true}
dynamics: {integrator: gibbs, duration: 4000}
record: {observe: magnetisation, stride: 20}
sweep:
  temperature:
    set: dynamics.temperature
    values: [1.5, 1.8, 2.0, 2.1, 2.2, 2.4, 2.5, 2.7, 3.0, 3.5]
