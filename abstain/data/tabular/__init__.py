"""The DataModule for a user's table, and the encoding of its columns as features."""
