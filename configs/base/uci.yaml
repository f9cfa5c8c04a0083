# The paper's protocol for tables. It does not give the layer's width; 100 is our choice.
base: paper.yaml
model:
  backbone:
    class_path: mlp
    init_args: {hidden: [100]}
data:
  class_path: uci
  init_args: {batch_size: 128}
trainer:
  precision: 32-true  # half precision gains nothing on so small a network
