"""A search: the same number of settings for each method, and a choice on validation rows."""
