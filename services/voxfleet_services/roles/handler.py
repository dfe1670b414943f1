"""The seam between the worker loop and a role."""

from collections.abc import Sequence
from typing import Protocol

from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.replies import Outcome


class Handler(Protocol):
    batch_size: int
    concurrency: int
    """How many batches may run at once."""
    variant: str

    async def run(self, batch: Sequence[Claim]) -> Sequence[Outcome]:
        """Return one outcome per claim. If this raises, each claim is run again alone."""
