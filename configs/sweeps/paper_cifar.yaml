# The paper's Table 1 and Figures 2 to 4 under its full protocol. It wants a GPU.
grid:
  - config: cifar_mcs  # as published, and mended
    method: [mcs, acs]
    mend.enabled: [false, true]
    seed: 0..2
  - config: cifar_mcs  # with a floor
    seed: 0..2
  - config: cifar_smooth
    method: [mcs, acs]
    seed: 0..2
  - config: cifar_mcs
    method: [ce, cs, ramaswamy, two_stage, chow]
    seed: 0..2
  - config: cifar_smooth
    method: [mcs, acs]
    cost: [0.2, 0.3, 0.4]
