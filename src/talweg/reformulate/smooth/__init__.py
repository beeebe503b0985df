"""Lower normal forms to functions that can be differentiated."""
