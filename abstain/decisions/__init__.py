"""From scores to a class or an abstention, and what that costs."""

# The score of a row that the guard sends to review, whatever the threshold. It is exact in float32.
GUARDED = -(2.0**100)
