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
            f"{self.passes:.4g} pass{'es' * (self.passes != 1)}; {_size(self.bytes_read)} read, "
            f"{_size(self.bytes_sent)} sent, {_size(self.bytes_returned)} returned"
        )


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.4g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
