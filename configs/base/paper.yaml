# What the paper's four experiments share (its Appendix E).
method: mcs
optimizer:
  class_path: Adam
  init_args: {lr: 0.01, weight_decay: 1.0e-4}
lr_scheduler:
  class_path: StepLR
  init_args: {step_size: 10, gamma: 0.9}
trainer:
  max_epochs: 200
