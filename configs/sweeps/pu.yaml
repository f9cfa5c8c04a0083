# The experiments on positive and unlabelled MNIST.
grid:
  # Figure 4 of Kiryo et al. (2017).
  - config: mnist_nnpu
    risk: [upu, nnpu]
    seed: 0..4
  - config: mnist_nnpu
    risk: pn
    pu.negatives: 50
    seed: 0..4
  # Abstention.
  - config: mnist_pu
    method: [margin, mcs, acs, cs]
    seed: 0..2
  # A wrong prior.
  - config: mnist_pu
    pu.prior: [0.3, 0.4, 0.6, 0.7]
    seed: 0..2
