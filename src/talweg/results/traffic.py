"""What a solve by blocks cost in reading and in messages."""

from dataclasses import dataclass


@dataclass
class Traffic:
    """Totals over a solve, or over a whole path."""

    #: How many times the rows were read. A look at some of the blocks counts as a fraction.
    passes: float = 0.0
    bytes_read: int = 0
    #: The pickled tasks sent to a cluster's workers, counted once for each block.
    bytes_sent: int = 0
    #: The blocks' summaries, before they are combined.
    bytes_returned: int = 0

    def __str__(self) -> str:
        return (
            f"{self.passes:.3g} passes; {self.bytes_read / 1e6:,.4g} MB read, "
            f"{self.bytes_sent / 1e6:,.3g} MB sent, {self.bytes_returned / 1e6:,.3g} MB returned"
        )
