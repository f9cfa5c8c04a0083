"""The Lightning callbacks of a training run. Each callback has one job."""
