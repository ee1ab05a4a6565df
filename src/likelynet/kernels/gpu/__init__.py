"""Formulas as Triton kernels."""
