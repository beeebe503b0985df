"""Find the penalty weight at which a fit meets a condition, through the fitting engines."""
