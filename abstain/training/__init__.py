"""Configs, the LightningModule, stages, callbacks and the W&B mirror."""
