"""Summaries and convergence checks for subsets."""
