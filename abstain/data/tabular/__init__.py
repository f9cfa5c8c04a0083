"""Tables: from a file as someone saved it to typed columns, features and a DataModule."""
