"""Formulas as vectorised, multi-threaded Numba kernels."""
