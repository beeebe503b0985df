"""Ways to minimise a weighted least-squares model plus a `Penalty`, on a working set."""
