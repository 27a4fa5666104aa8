"""Frozen processes on a finite set of items, their exact samplers and their chains."""
