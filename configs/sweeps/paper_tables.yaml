# The paper's Tables 2 to 4 under its full protocol, with Chow's threshold as a seventh method.
grid:
  - config: [satimage, yeast, vehicle]
    method: [ce, cs, ramaswamy, two_stage, mcs, acs, chow]
    seed: 0..9
  # The effect of the cost, which the paper shows for CIFAR-10 alone.
  - config: satimage
    method: [mcs, acs]
    cost: [0.05, 0.1, 0.2, 0.3, 0.4]
    seed: 0..9
