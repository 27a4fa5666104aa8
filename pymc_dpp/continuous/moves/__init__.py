"""Markov moves on sorted points, one algorithm a file."""
