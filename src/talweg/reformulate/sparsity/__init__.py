"""Models that count nonzeros, read off the normal form."""
