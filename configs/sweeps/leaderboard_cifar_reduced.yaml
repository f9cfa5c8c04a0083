# Every method on CIFAR-10, at a budget for two cores: cifar_fast, five epochs and one seed.
grid:
  config: cifar_fast
  trainer.max_epochs: 5
  method: [mcs, acs, ce, cs, ramaswamy, two_stage, chow, mao_single, mozannar_sontag, cao_gce,
    cost_sensitive, one_vs_all, gamblers, margin, auto, selectivenet, sat, confidnet, fenchel_young]
