# What `--finetune true` lays over the images config: one network, all of whose weights learn.
# finetune_text.yaml builds on it.
model:
  backbone: pretrained
  guard: false  # it needs frozen embeddings
data: {frozen: false, folds: 1, batch_size: 32}
lr_scheduler:
  init_args: {max_lr: 0.001}
trainer:
  max_epochs: 10
  precision: auto
