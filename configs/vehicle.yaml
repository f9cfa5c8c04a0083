# Statlog vehicle silhouettes: 846 rows, 18 features, 4 classes.
base: base/uci.yaml
cost: 0.2
data:
  init_args: {name: vehicle}
