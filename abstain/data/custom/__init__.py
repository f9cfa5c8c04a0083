"""A user's own LightningDataModule, with its loaders, samplers and collate functions."""
