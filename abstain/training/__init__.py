"""The LightningModule, and all that trains a run with it: stages, callbacks, stacks, ensembles."""
