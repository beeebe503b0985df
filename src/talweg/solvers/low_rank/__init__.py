"""Engines for a nuclear norm, and for a rank."""
