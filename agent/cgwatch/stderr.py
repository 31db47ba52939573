"""The one line that tells a user what went wrong."""

import sys

from cgwatch.model.text import printable


def print_error(message: str) -> None:
    print(f"cgwatch: {printable(message)}", file=sys.stderr)
