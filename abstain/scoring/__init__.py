"""The scorers that need torch: building them from their records, loading them, and running them."""
