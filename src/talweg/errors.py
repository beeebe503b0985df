"""Everything that talweg raises or warns."""


class ModelError(ValueError):
    """The model or its data is malformed."""


class UnsupportedModelError(ModelError):
    """The model is well formed, but no route can solve it."""


class NoValueError(ValueError):
    """A result was asked for something that does not exist."""


class ConvergenceWarning(UserWarning):
    """A solve ended with status `limit` or `failed`."""
