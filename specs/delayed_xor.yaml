# XOR in time: the output is -0.8 x(t - 1) x(t - 2), on three cycles of period four.
from: delayed_circle.yaml
path: {points: 4}
groups:
  input: {size: 2} # the signal x, and a constant line
  hidden: {size: 4}
  output: {size: 1}
energy:
  drive: {w: &random {init: {std: 0.2}}}
  direct: {w: *random}
  lateral: {w: *random}
  readout: {w: *random}
  feedback: {w: *random}
data:
  inputs:
    input:
      - [[1, 1], [1, 1], [-1, 1], [-1, 1]]
      - [[1, 1], [-1, 1], [1, 1], [-1, 1]]
      - [[1, 1], [1, 1], [1, 1], [-1, 1]]
  targets:
    output:
      - [[-0.8], [0.8], [-0.8], [0.8]]
      - [[0.8], [0.8], [0.8], [0.8]]
      - [[0.8], [0.8], [-0.8], [-0.8]]
