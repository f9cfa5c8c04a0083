"""`make reproduce` and `make results`: the paper's tables and figures, and their docs."""
