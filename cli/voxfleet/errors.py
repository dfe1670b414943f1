"""How the command reports errors."""

import contextlib
import sys
from collections.abc import Iterator

from voxfleet_shared.errors import SetupError


def print_error(message: str) -> None:
    print(f"error: {' '.join(message.split())}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def requiring_extra() -> Iterator[None]:
    """Wrap imports that need the cpu or vllm extra, so that a missing one is explained."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"running models needs {error.name}: install voxfleet with its cpu or vllm extra"
        ) from None
