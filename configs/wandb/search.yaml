# A search for W&B's own agents: `wandb sweep configs/wandb/search.yaml`, then `wandb agent ID`.
# Each parameter becomes a flag of `abstain fit`. The search sees validation figures alone.
name: mcs-on-satimage
method: bayes
metric: {name: selected/val_abstention_loss, goal: minimize}
run_cap: 40
parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.03}
  optimizer.weight_decay: {distribution: log_uniform_values, min: 0.000001, max: 0.01}
  method.phi: {values: [hinge, exponential]}
command: [abstain, fit, --config, satimage, "${args}"]
