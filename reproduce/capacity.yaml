# The experiment on capacity. reproduce/capacity.py adds the table, the predictor and the method.
model:
  rejector_backbone:
    class_path: mlp
    init_args: {hidden: [64]}
  rejector_gap: true
data:
  class_path: table
  init_args: {target: class, folds: 1, batch_size: 128, group_copies: false}
optimizer:
  class_path: Adam
  init_args: {lr: 0.01, weight_decay: 1.0e-4}
lr_scheduler: LinearDecay
trainer:
  precision: 32-true
wandb:
  enabled: false
for_method:
  chow:
    model: {rejector_backbone: null, rejector_gap: false}
