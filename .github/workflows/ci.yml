name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # Slurm listens on the address of the host's name, and the tests allow only loopback.
      - run: sudo hostname localhost
      - run: bash .ci/run
        env:
          TORCH_INDEX: https://download.pytorch.org/whl/cpu
