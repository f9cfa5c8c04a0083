"""Pure functions, and thin torchmetrics classes over them."""
