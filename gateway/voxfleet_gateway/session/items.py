"""The three kinds of item in a conversation."""

from dataclasses import dataclass, field
from typing import Literal

from voxfleet_gateway.session.options import Json
from voxfleet_gateway.session.outbox import new_id
from voxfleet_gateway.session.parts import Part

Role = Literal["system", "user", "assistant"]

_PART_CHARACTERS = 200
"""What a part counts for besides its text, so that empty ones are limited too."""


@dataclass(eq=False, kw_only=True)
class _Item:
    id: str = field(default_factory=lambda: new_id("item"))
    status: Literal["in_progress", "completed", "incomplete"] = "completed"

    @property
    def audio_bytes(self) -> int:
        return 0

    def _view(self, type: str, **fields: object) -> Json:
        head = {"id": self.id, "object": "realtime.item", "type": type, "status": self.status}
        return {**head, **fields}


@dataclass(eq=False)
class Message(_Item):
    role: Role
    parts: list[Part]

    @property
    def characters(self) -> int:
        return sum(part.characters + _PART_CHARACTERS for part in self.parts)

    @property
    def audio_bytes(self) -> int:
        return sum(part.audio_bytes for part in self.parts)

    def view(self) -> Json:
        return self._view("message", role=self.role, content=[part.view() for part in self.parts])


@dataclass(eq=False)
class FunctionCall(_Item):
    call_id: str
    name: str
    arguments: str

    @property
    def characters(self) -> int:
        return len(self.name) + len(self.arguments)

    def view(self) -> Json:
        fields = {"call_id": self.call_id, "name": self.name, "arguments": self.arguments}
        return self._view("function_call", **fields)


@dataclass(eq=False)
class FunctionOutput(_Item):
    call_id: str
    output: str

    @property
    def characters(self) -> int:
        return len(self.output)

    def view(self) -> Json:
        return self._view("function_call_output", call_id=self.call_id, output=self.output)


Item = Message | FunctionCall | FunctionOutput
