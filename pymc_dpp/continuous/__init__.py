"""Laws on points, in NumPy: frozen ensembles, their chains and their limits."""
