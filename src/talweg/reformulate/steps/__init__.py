"""Exact steps from a model to one with a variable fewer, each with its way back."""
