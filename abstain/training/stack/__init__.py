"""Training several small models at once, as one model with stacked weights."""
