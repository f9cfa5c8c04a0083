# Every method on CIFAR-10, at a budget for two cores: a narrow convnet, 12 epochs, one seed.
grid:
  config: cifar_convnet
  model.backbone.width: 8
  method: [mcs, acs, ce, cs, ramaswamy, two_stage, chow, mao_single, mozannar_sontag, cao_gce,
    cost_sensitive, one_vs_all, gamblers, margin, auto]
