"""Exact samplers, one algorithm a file."""
