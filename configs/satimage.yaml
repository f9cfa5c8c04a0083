# Statlog Landsat satellite: 6,435 rows, 36 features, 6 classes.
base: base/uci.yaml
cost: 0.1
data:
  init_args: {name: satimage}
