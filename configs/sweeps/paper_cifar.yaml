# The paper's Table 1 and Figures 2 to 4 under its full protocol. It wants a GPU.
grid:
  - config: cifar_mcs  # as published
    method: [mcs, acs]
    mend.enabled: false
    seed: 0..2
  - config: cifar_mcs  # the baselines, and MCS with a floor
    method: [mcs, chow, ce, cs, two_stage, ramaswamy]
    seed: 0..2
  - config: cifar_mcs  # mended
    method: [mcs, acs]
    mend.enabled: true
    seed: 0..2
  - config: cifar_smooth
    method: [mcs, acs]
    seed: 0..2
  - config: cifar_smooth
    method: [mcs, acs]
    cost: [0.2, 0.3, 0.4]
