"""What comes back after deployment: watching new batches, and learning from their labels."""
