"""What the parts of one session share."""

import asyncio
from dataclasses import dataclass

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.session.history import History
from voxfleet_gateway.session.options import Options
from voxfleet_gateway.session.outbox import Outbox


@dataclass
class Call:
    backend: Backend
    options: Options
    outbox: Outbox
    history: History
    tasks: asyncio.TaskGroup
    """All of the call's work, which ends with it."""
