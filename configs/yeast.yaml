# Yeast protein sites: 1,484 rows, 8 features, 10 classes.
base: base/uci.yaml
cost: 0.4
data:
  init_args: {name: yeast}
