# Every method on CIFAR-10, under the paper's protocol. It wants a GPU.
grid:
  config: cifar_mcs
  method: [mcs, acs, ce, cs, ramaswamy, two_stage, chow, mao_single, mozannar_sontag, cao_gce,
    cost_sensitive, one_vs_all, gamblers, margin, auto, selectivenet, sat, confidnet, fenchel_young]
  seed: 0..2
