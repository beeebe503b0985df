"""The models and the rows of each group."""
