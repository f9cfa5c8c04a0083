# A linear model for a table of your own, with a rejector that need not be linear.
# Add --data.path FILE --data.target COLUMN --cost C.
method: scorecard
model:
  backbone: linear
  rejector_backbone:
    class_path: tablenet
    init_args: {hidden: [64]}
  rejector_gap: true
  guard: true
data: table
optimizer:
  class_path: AdamW
  init_args: {weight_decay: 0.1}
lr_scheduler:
  class_path: OneCycleLR
  init_args: {max_lr: 0.02, pct_start: 0.12}  # torch divides by zero if this is exactly one step
trainer:
  max_epochs: 15
  precision: 32-true
