# Our recipe for a folder of your own images: add --data.path FOLDER --cost C.
# A frozen pretrained network embeds each image once, and the recipe for tables learns from that.
base: table.yaml
when: {finetune: base/finetune.yaml}
data: images
model:
  backbone:
    class_path: mlp
    init_args: {hidden: [256], dropout: 0.3}
  trees: 0
  boosting: 0
  linear: false
  kernel: false
  discriminant: false
lr_scheduler:
  init_args: {max_lr: 0.002}
for_method:  # repeated from table.yaml, because `data: images` discards the arguments set there
  selectivenet: &alone
    data: {folds: 1}
  sat: *alone
  confidnet: *alone
  defer_softmax: *alone
  defer_ova: *alone
