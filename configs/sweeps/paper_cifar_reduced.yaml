# The trials of paper_cifar.yaml at a budget for two cores: cifar_fast, five epochs and one seed.
grid:
  - config: cifar_fast
    trainer.max_epochs: 5
    method: [two_stage, ce, cs, ramaswamy, chow]
  - config: cifar_fast  # smooth
    trainer.max_epochs: 5
    method: [mcs, acs]
    cost: [0.1, 0.2, 0.3, 0.4]
  - config: cifar_fast  # as published, and mended
    trainer.max_epochs: 5
    method: [mcs, acs]
    method.phi: hinge
    method.psi: hinge
    model.rejector: auto
    mend.enabled: [false, true]
  - config: cifar_fast  # with a floor
    trainer.max_epochs: 5
    method: mcs
    method.psi: hinge
    method.floor: 1
    method.soft_margin: 0.8
