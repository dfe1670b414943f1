"""Finds the markup in streaming text."""

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.markup.events import Event, Text
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseParser


class MarkupParser:
    def __init__(self, normalize: bool, *, is_reply: bool = False, strict: bool = False) -> None:
        self._pauses = PauseParser(strict)
        self._offset = 0
        self._input = ""
        self.notices: list[Notice] = []

    def feed(self, text: str, closing: bool) -> list[Event]:
        self._input += text
        events: list[Event] = []
        for piece in self._pauses.feed(text, closing):
            if isinstance(piece, Pause):
                self._offset = self._input.index("]", self._offset) + 1
                events.append(piece)
            elif piece:
                events.append(Text(piece, self._offset))
                self._offset += len(piece)
        return events
