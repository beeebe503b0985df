"""Linear maps, data matrices and the factorisations of their Gram matrices."""
