"""Problems over functions: put on a mesh, solved by the ordinary routes, and refined."""
