"""Unbiased estimates of integrals and sums, from the points of a process."""
