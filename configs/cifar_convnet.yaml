# A plain convnet on CIFAR-10 under AdamW.
base: base/mend.yaml  # for --method mcs or acs
cost: 0.1
method: chow
model:
  backbone:
    class_path: convnet
    init_args: {width: 32}
data:
  class_path: cifar10
  init_args: {batch_size: 128, val_size: 0.05}
optimizer:
  class_path: AdamW
  init_args: {weight_decay: 0.1}
lr_scheduler:
  class_path: OneCycleLR
  init_args: {max_lr: 0.005, pct_start: 0.2, anneal_strategy: linear}
trainer:
  max_epochs: 12
  benchmark: true  # cuDNN may choose its quickest kernels
