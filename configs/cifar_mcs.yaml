# The paper's CIFAR-10 experiment. It wants a GPU.
# The mend is a departure from the paper, without which MCS and ACS learn to refuse everything.
# It leaves the baselines alone. `--mend.enabled false` gives the exact objective.
base: [base/paper.yaml, base/mend.yaml]
cost: 0.1
model:
  backbone:
    class_path: resnet
    init_args: {depth: 32}
data:
  class_path: cifar10
  init_args: {batch_size: 1024}
quicker: cifar_fast
