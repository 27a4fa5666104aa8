"""Compiled pieces: principal minors, spectra and symmetric polynomials."""
