"""Searches over which entries are nonzero."""
