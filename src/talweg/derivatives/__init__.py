"""Exact derivatives of vector functions, vectorised, with the sparsity worked out once."""
