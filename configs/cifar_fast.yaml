# Our recipe for CIFAR-10 within ten minutes on two cores, after Jordan's airbench (2024).
base: base/smooth.yaml
cost: 0.1
method: chow
model:
  backbone:
    class_path: airbench
    init_args: {width: 32}
  whitening: true
  identity_init: true
  mirror: true
data:
  class_path: cifar10
  init_args: {batch_size: 256, val_size: 0.1}
augment: {flip: alternating, translate: 2}
optimizer:
  class_path: MuonAdamW
  init_args: {lr: 0.02, filter_lr: 0.08}
lr_scheduler: LinearDecay
trainer:
  max_epochs: 12
  precision: 32-true
  benchmark: true  # cuDNN may choose its quickest kernels
