"""The seam between the worker loop and a role."""

from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from voxfleet_services.family import Network
from voxfleet_services.runtime import Runtime
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.replies import Outcome
from voxfleet_shared.bus.tensors import TensorStore

N = TypeVar("N", bound=Network)


class Handler(Protocol):
    batch_size: int
    concurrency: int
    """How many batches may run at once."""
    variant: str

    async def check(self) -> None:
        """Run one real inference, and raise if the model cannot."""

    async def run(self, batch: Sequence[Claim]) -> Sequence[Outcome]:
        """Return one outcome per claim. If this raises, each claim is run again alone."""


class BlockingHandler(Generic[N]):
    """The common part of the roles whose network runs one batch at a time, in a thread."""

    concurrency = 1

    def __init__(self, network: N, runtime: Runtime, store: TensorStore) -> None:
        self.batch_size = network.batch_size
        self.variant = network.variant
        self._network = network
        self._runtime = runtime
        self._store = store

    async def check(self) -> None:
        await self._runtime.compute(self._network.warm_up)
