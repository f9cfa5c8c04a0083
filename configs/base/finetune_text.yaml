# What `--finetune true` lays over the text config: the encoder learns, at a lower rate than the heads.
base: finetune.yaml
model:
  backbone: pretrained_text
  guard: true  # it watches the columns and the share of unknown words, not the embeddings
optimizer: {backbone_lr: 0.0001, weight_decay: 0.01}
lr_scheduler:
  init_args: {max_lr: 0.01, anneal_strategy: linear}
trainer:
  max_epochs: 3
