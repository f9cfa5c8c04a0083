# cifar_fast, wider and longer: our lowest L0-1-c from scratch within half an hour on two cores.
base: cifar_fast.yaml
model:
  backbone:
    init_args: {width: 48}
data:
  init_args: {val_size: 0.05}
trainer:
  max_epochs: 20
  precision: auto
