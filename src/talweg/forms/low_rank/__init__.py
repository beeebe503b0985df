"""A function of one matrix's singular values, plus costs of affine rows."""
