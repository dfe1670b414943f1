"""Partial results. Clients append each one, so a word is sent only when two passes agree on it."""

import itertools
import operator

from voxfleet_gateway.session.outbox import Outbox
from voxfleet_gateway.session.parts import WORD

TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Caption:
    def __init__(self, outbox: Outbox, item_id: str, content_index: int = 0) -> None:
        self.place = {"item_id": item_id, "content_index": content_index}
        self._outbox = outbox
        self._sent: list[str] = []
        self._last_pass: list[str] = []

    def suggest(self, text: str) -> None:
        words = WORD.findall(text)[:-1]  # The last may be only half said.
        start = self._place_in(words)
        earlier = self._last_pass[self._place_in(self._last_pass) :]
        agreed = sum(itertools.takewhile(bool, map(operator.eq, words[start:], earlier)))
        self._last_pass = words
        self._send(words[start : start + agreed])

    def finish(self, text: str) -> None:
        words = WORD.findall(text)
        self._send(words[self._place_in(words) :])

    def _place_in(self, words: list[str]) -> int:
        """Where the sent words end. A later pass may count them a little differently."""
        count, last = len(self._sent), [*map(_bare, self._sent[-2:])]
        near = (count + shift for shift in (0, 1, -1, 2, -2, 3, -3) if count + shift >= len(last))
        return next((at for at in near if [*map(_bare, words[at - len(last) : at])] == last), count)

    def _send(self, words: list[str]) -> None:
        if words:
            self._sent += words
            self._outbox.emit(f"{TRANSCRIPTION}.delta", **self.place, delta="".join(words))


def _bare(word: str) -> str:
    return "".join(filter(str.isalnum, word)).casefold()
