"""Training: the LightningModule, and the stages, callbacks, stacks and ensembles around it."""
