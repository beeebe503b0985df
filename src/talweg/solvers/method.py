"""What `solve(method=...)` takes in place of a name."""

from typing import ClassVar


class Method:
    """An algorithm with its settings. Subclasses are frozen dataclasses."""

    #: The entry of `routes.ROUTES` that runs it.
    route: ClassVar[str]
    #: What `result.method` says, and the string that stands for its default settings.
    name: ClassVar[str]
