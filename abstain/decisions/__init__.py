"""From scores to a class or an abstention, and what that costs."""
