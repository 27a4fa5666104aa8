"""PyMC distributions: their arguments, log-probabilities and starting points."""
