"""The server's events, on their way to one client."""

import json
import secrets
from typing import Any

from voxfleet_gateway.session.mailbox import Mailbox


def new_id(prefix: str) -> str:
    """Clients refuse to send back one of more than 32 characters."""
    return f"{prefix}_{secrets.token_hex(12)}"


class Outbox(Mailbox[str]):
    def emit(self, type: str, /, **fields: Any) -> None:
        """It never waits, so events leave in the order of what they tell."""
        self.put(json.dumps({"type": type, "event_id": new_id("event"), **fields}))
