"""The file of cases that goes out to reviewers, and comes back with their labels."""
