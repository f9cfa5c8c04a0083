"""What a person reads about a run or a sweep, made from the saved outputs alone."""
