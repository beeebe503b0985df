"""Models written for other libraries, restated as talweg problems."""
