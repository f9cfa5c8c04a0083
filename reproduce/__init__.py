"""`make reproduce` and `make results`: the paper's tables and figures, and the docs made of them."""
