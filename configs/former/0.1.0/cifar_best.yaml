# What cifar_best was in this release, by which its runs and sweeps are still found.
base: cifar_convnet.yaml
