# What `--pu.positive` lays over the table and images configs.
method: margin
# All members but the networks would take the unlabelled rows for negatives.
model: {trees: 0, boosting: 0, linear: false, kernel: false, discriminant: false}
lr_scheduler:
  init_args: {max_lr: 0.003}
