"""Problems whose solution is a penalised fit at a weight that is not known in advance."""
