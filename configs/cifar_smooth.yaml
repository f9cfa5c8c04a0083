# The paper's CIFAR-10 experiment with smooth losses in the place of the mend. It wants a GPU.
# In 20 epochs it does not learn; see docs/methods.md.
base: [base/cifar.yaml, base/smooth.yaml]
mend:
  enabled: false
