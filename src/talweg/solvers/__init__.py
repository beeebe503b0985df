"""Algorithms that turn a numeric form into a point. None of them ever sees an expression."""
