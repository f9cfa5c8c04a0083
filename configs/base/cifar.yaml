# The paper's CIFAR-10 experiment, with the mend, without which MCS and ACS learn to refuse everything.
# The mend leaves the baselines alone.
base: [paper.yaml, mend.yaml]
cost: 0.1
model:
  backbone:
    class_path: resnet
    init_args: {depth: 32}
data:
  class_path: cifar10
  init_args: {batch_size: 1024}
quicker: cifar_fast
