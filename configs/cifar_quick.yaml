# CIFAR-10 in about five minutes on two cores: our recipe, not the paper's protocol.
base: base/cifar.yaml
model:
  backbone:
    init_args: {depth: 8}
data:
  init_args: {batch_size: 128}
optimizer:
  class_path: AdamW
  init_args: {weight_decay: 0.05}
lr_scheduler:
  class_path: OneCycleLR
  init_args: {max_lr: 0.01}
trainer:
  max_epochs: 7
quicker: null
