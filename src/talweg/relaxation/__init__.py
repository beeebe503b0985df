"""What `Problem.relax` returns, and the way back from its answer to the original problem."""
