# A modern Hopfield network stores 100 digits, and recalls each from its upper half.
# digits.csv has 8 by 8 digits of Alpaydin and Kaynak (UCI, CC BY 4.0), as -1 and 1: the first 100
# of scikit-learn's copy whose upper halves differ.
groups:
  image: {shape: [8, 8]}
  upper: {of: image, units: 0:32, shape: [4, 8]}
fields:
  overlap: {type: linear, of: image, size: 100, w: {same_as: blend_w, transpose: true}}
  match: logsumexp(4 * overlap) / 4
  attention: softmax(4 * overlap)
  blend: {type: linear, of: attention, shape: [8, 8], w: {file: digits.csv}}
  confidence: sum(attention**2) # 1 when a single memory has all the attention
energy:
  memory: {type: site, group: match, formula: -v}
  leak: {type: integral_leak, group: image}
dynamics: {integrator: block_descent, duration: 5}
data:
  inputs: {upper: {file: digits.csv, columns: 0:32}}
record: {observe: [confidence]}
