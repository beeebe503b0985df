"""Methods that see a few rows, or one batch of random data, at a time."""
