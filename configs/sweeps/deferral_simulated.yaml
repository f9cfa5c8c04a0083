# Deferral, for no fee, to an expert who knows the last three of satimage's six classes.
grid:
  config: satimage
  cost: 0
  expert.classes: [[4, 5, 7]]
  trainer.max_epochs: 60
  method: [defer_softmax, defer_ova, defer_plugin]
  seed: 0..9
