# cifar_best, wide and long, for the lowest L0-1-c from scratch. It wants a GPU.
base: cifar_best.yaml
model:
  backbone:
    init_args: {width: 128, multipliers: [1, 3, 4], residual: true}
data:
  init_args: {batch_size: 512}
augment: {translate: 4, cutout: 12}
trainer:
  max_epochs: 60
quicker: cifar_best
