"""Iterative descent within bounds: one loop that pairs a direction with a step rule."""
