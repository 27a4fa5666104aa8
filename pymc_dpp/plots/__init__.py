"""Pictures of subsets, kernels and points, on arviz-plots."""
