"""Recognise a model with a nuclear norm or a rank, and lower it to a `Fit`."""
