"""Reading a user's files: parsing cells, describing columns, encoding them, and splitting rows."""
