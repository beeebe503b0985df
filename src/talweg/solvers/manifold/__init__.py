"""Minimisation under orthogonality: closed forms, and a Riemannian trust region."""
