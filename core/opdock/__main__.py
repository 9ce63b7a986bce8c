"""`python -m opdock`."""

import sys

from opdock._tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
