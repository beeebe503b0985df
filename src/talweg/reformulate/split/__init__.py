"""Lowering to the split form."""
