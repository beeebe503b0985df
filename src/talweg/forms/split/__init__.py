"""A cost on each coordinate, plus simple convex functions of maps that are only ever applied."""
