"""The `voxfleet` command, and the supervisor that runs a fleet on one machine."""

import sys


def print_status(message: str) -> None:
    """Print to standard error, because standard output is for results."""
    print(message, file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    print_status(f"error: {' '.join(message.split())}")
