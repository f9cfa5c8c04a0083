# Every method on the paper's three tables, under its protocol and at its costs.
# `make leaderboard` runs this with --search 10.
grid:
  config: [satimage, yeast, vehicle]
  method: [mcs, acs, ce, cs, ramaswamy, two_stage, chow, mao_single, mozannar_sontag, cao_gce,
    cost_sensitive, one_vs_all, gamblers, margin, auto, selectivenet, sat, confidnet, fenchel_young]
  seed: 0..9
  wandb.enabled: false  # a W&B run takes about as long as a stacked trial
