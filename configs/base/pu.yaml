# What `--pu.positive` lays over the table and images configs.
method: margin
model:
  trees: 0  # a forest would take the unlabelled rows for negatives
lr_scheduler:
  init_args: {max_lr: 0.003}
