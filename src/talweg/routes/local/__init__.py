"""The routes for models that are not shown convex."""
