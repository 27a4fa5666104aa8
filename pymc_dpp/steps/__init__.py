"""PyMC step methods, and the bridge from a model to a compiled target."""
