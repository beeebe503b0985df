"""Convex problems that bound, or stand in for, nonconvex ones."""
