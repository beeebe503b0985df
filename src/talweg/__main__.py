"""`python -m talweg` is the `talweg` command."""

import sys

from talweg.cli import main

if __name__ == "__main__":
    sys.exit(main())
