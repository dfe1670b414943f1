"""What the command says to a person, on standard error."""

import contextlib
import sys
from collections.abc import Iterator

from voxfleet_shared.errors import SetupError


def report(message: str) -> None:
    print(f"error: {' '.join(message.split())}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def needing_models() -> Iterator[None]:
    """Wraps imports that only an installation with an extra can satisfy."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"running models needs {error.name}: install voxfleet with its cpu or vllm extra"
        ) from None
