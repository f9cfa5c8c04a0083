# Our recipe for a table of your own: add --data.path FILE --data.target COLUMN --cost C.
base: base/mend.yaml  # for --method mcs or acs
when: {pu: base/pu.yaml}
method: auto
model:
  backbone: tablenet
  trees: 40
  boosting: 300
  linear: true
  kernel: true
  discriminant: true
  guard: true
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
for_method:  # these methods need outputs that only a network has, so they train one network alone
  selectivenet: &alone
    data: {folds: 1}
    model: {trees: 0, boosting: 0, linear: false, kernel: false, discriminant: false}
  sat: *alone
  confidnet: *alone
  defer_softmax: *alone
  defer_ova: *alone
