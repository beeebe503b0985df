"""Seeded random models, and checks of what talweg claims about them that do not rely on talweg.

Run `python -m tests.claims --help` from the top of the repository.
"""
