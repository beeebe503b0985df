"""The process of the `talweg` command, which is also `python -m talweg`."""

import gc
import sys

from talweg.cli import main


def run() -> None:
    # Collecting among freshly imported modules, and again at exit, takes a tenth of a short run.
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    run()
