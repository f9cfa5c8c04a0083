# The paper's CIFAR-10 experiment with its additive loss.
base: cifar_mcs.yaml
method: acs
