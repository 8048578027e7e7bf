# A ring of oscillators with inertia and a phase lag, under a periodic drive.
# In step with one another they turn at 1 - 2 w sin(lag) = 0.7045. A drive within h of that frequency
# locks them to its own, and they trail it by the angle asin((frequency - 0.7045) / h).
groups:
  ring: {size: 8, mass: 0.5, initial: {type: uniform, low: -1, high: 1}}
energy:
  links: {type: cosine_oscillator, groups: [ring, ring], edges: ring, w: 0.5, lag: 0.3}
  pace: {type: site, group: ring, force: 1}
  drive:
    type: site
    group: ring
    force: h * sin(frequency * t - v)
    parameters: {h: 0.2, frequency: 0.8}
dynamics: {duration: 400}
record: {stride: 10}
sweep:
  h: {set: energy.drive.parameters.h, values: [0, 0.2]}
  frequency: {set: energy.drive.parameters.frequency, values: [0.4, 0.52, 0.6, 0.7, 0.8, 0.89, 1]}
