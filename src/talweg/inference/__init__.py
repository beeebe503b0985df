"""Covariances, intervals and information criteria of a solved fit, worked out on request."""
