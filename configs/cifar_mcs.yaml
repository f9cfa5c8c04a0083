# The paper's CIFAR-10 experiment. It wants a GPU.
# As published, MCS learns to refuse everything here, so it gets a floor and a soft margin.
# `--mend.enabled false` gives the paper's exact objective, and `--mend.enabled true` adds
# cross-entropy to that instead.
base: base/cifar.yaml
unless: {mend: base/floor.yaml}
