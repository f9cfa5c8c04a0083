# The first trials of paper_cifar.yaml: one seed of MCS with a floor, as published, mended and smooth.
grid:
  - config: cifar_mcs
  - config: cifar_mcs
    mend.enabled: [false, true]
  - config: cifar_smooth
