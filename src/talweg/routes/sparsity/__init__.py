"""The routes for models with `norm0`."""
