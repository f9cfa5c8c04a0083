# The trials of paper_cifar.yaml at a budget for two cores: ResNet-8, four epochs and one seed.
grid:
  - config: cifar_quick
    trainer.max_epochs: 4
    method: [two_stage, ce, cs, ramaswamy, mcs, acs, chow]
  - config: cifar_quick
    trainer.max_epochs: 4
    method: [mcs, acs]
    cost: [0.1, 0.2, 0.3, 0.4]
