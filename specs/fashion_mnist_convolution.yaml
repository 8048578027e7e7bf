# The network of mnist_convolution.yaml, on Fashion-MNIST, without shifts.
# It is downloaded once. Debian's dataset-fashion-mnist has the files too:
# --set data.path=/usr/share/datasets/fashion-mnist
from: mnist_convolution.yaml
data: {type: fashion_mnist}
