# A neutral start for a backbone and data of your own. It needs `data` and `cost`.
base: base/smooth.yaml
optimizer:
  class_path: AdamW
  init_args: {lr: 0.001}
trainer:
  max_epochs: 20
