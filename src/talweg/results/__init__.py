"""What a solve returns: plain, immutable data."""
