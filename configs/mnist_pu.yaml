# Abstaining with no negative label: the same task from 1,000 positives.
base: mnist_nnpu.yaml
method: margin
pu: {labelled: 1000}
trainer:
  test_curves: false
