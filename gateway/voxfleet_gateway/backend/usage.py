"""How the pipelines count usage against a key, and how their callers hold it back."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from voxfleet_gateway.storage.usage import Usage, UsageLedger

_REPLY_WAIT_S, _JOB_WAIT_S = 0.25, 5
"""The longest that a slow disk may delay the end of a reply, and of a job."""
_HELD: ContextVar[defaultdict[str, Usage] | None] = ContextVar("held_usage", default=None)


@contextlib.contextmanager
def hold_usage() -> Iterator[Mapping[str, Usage]]:
    """Collect by model, and do not count, the usage of this block and of the tasks that it starts.

    It is for work that may be repeated or discarded. Do not yield from a generator inside it.
    """
    token = _HELD.set(held := defaultdict[str, Usage](Usage))
    try:
        yield held
    finally:
        _HELD.reset(token)


def utc_today() -> date:
    return datetime.now(UTC).date()


@dataclass(frozen=True)
class UsageMeter:
    """One key's view of the ledger. Models go by their served names."""

    ledger: UsageLedger
    data_dir: Path

    def add(self, model: str, usage: Usage) -> None:
        if (held := _HELD.get()) is None:
            self.ledger.add(self.data_dir, utc_today(), model, usage)
        else:
            held[model] += usage

    def add_all(self, by_model: Mapping[str, Usage]) -> None:
        for model, usage in by_model.items():
            self.add(model, usage)

    async def written(self) -> None:
        """Await this before a reply ends, so that by then every gateway can read its usage."""
        if _HELD.get() is None:
            await self.ledger.wait_until_written(_REPLY_WAIT_S)

    async def record(self, model: str, usage: Usage) -> None:
        self.add(model, usage)
        await self.written()

    async def record_job(
        self, job_id: str, created_at: float, by_model: Mapping[str, Usage]
    ) -> None:
        """Every run of a job writes under the day that it was submitted, where they count once.

        An idempotency key can give a deleted job's id to a new job, so its name has the time too.
        """
        day = datetime.fromtimestamp(created_at, UTC).date()
        for model, usage in by_model.items():
            self.ledger.add(self.data_dir, day, model, usage, f"{job_id}@{created_at}")
        await self.ledger.wait_until_written(_JOB_WAIT_S)

    async def read(self, first: date, last: date) -> dict[tuple[date, str], Usage]:
        return await self.ledger.read(self.data_dir, first, last)
