# The paper's CIFAR-10 experiment with its additive loss, and the mend against collapse.
base: base/cifar.yaml
method: acs
