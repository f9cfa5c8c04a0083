# In this release, the recipe had no guard, and only forests beside its networks.
base: base/mend.yaml  # for --method mcs or acs
when: {pu: base/pu.yaml}
method: auto
model:
  backbone: tablenet
  trees: 40
data: table
optimizer:
  class_path: AdamW
  init_args: {weight_decay: 0.1}
lr_scheduler:
  class_path: OneCycleLR
  init_args: {max_lr: 0.01, pct_start: 0.12}  # torch divides by zero if this is exactly one step
trainer:
  max_epochs: 25
  precision: 32-true
