# Figure 4 of Kiryo et al. (2017): even digits against odd, from 100 labelled positives.
cost: 0.2  # this loss never abstains
method:
  class_path: cs
  init_args: {phi: sigmoid}
risk: nnpu
pu: {positive: [0, 2, 4, 6, 8], prior: 0.49, labelled: 100}
model:
  backbone:
    class_path: mlp
    init_args: {hidden: [100]}
data:
  class_path: mnist
  init_args: {batch_size: 600}
optimizer:
  class_path: Adam
  init_args: {lr: 0.001, weight_decay: 0.005}
trainer:
  max_epochs: 20
  precision: 32-true
  test_curves: true
