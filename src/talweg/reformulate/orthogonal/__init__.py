"""Recognise orthogonality constraints, and the quadratic objectives that go with them."""
