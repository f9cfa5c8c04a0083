# Deferral, for no fee, to the people who labelled CIFAR-10N: cifar_fast, five epochs and one seed.
grid:
  config: cifar_fast
  cost: 0
  expert.labels: cifar10n
  trainer.max_epochs: 5
  method: [defer_softmax, defer_ova, defer_plugin]
