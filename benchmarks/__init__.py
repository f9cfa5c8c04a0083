"""`make benchmark`: abstain beside plain Lightning, and how its time and memory grow."""
