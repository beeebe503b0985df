"""One class for each function that a model can apply. None of them ever sees a matrix."""
