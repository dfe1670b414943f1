"""What a message is made of: text, the user's speech, or the assistant's."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import regex

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.session.options import Json
from voxfleet_gateway.session.utterance import Utterance

WORD = regex.compile(r"(?V1)\s*(?:[\p{Han}\p{Hira}\p{Kana}]\p{P}*|[\S--\p{Han}\p{Hira}\p{Kana}]+)")
"""With the space before it."""


@dataclass
class Text:
    type: str
    """It may be a kind of audio, of which a client gave only the transcript."""
    text: str = ""

    audio_bytes: ClassVar[int] = 0

    @property
    def characters(self) -> int:
        return len(self.text)

    def view(self) -> Json:
        return {
            "type": self.type,
            "text" if self.type.endswith("text") else "transcript": self.text,
        }

    async def for_model(self, hears: bool) -> str | Samples:
        return self.text


@dataclass
class Said(Text):
    """`text` is what was heard of it."""

    type: str = "output_audio"
    seconds: float = 0
    _sent: str = ""
    _cues: list[tuple[float, int]] = field(default_factory=list)
    """When each line starts, and where in the text."""
    was_cut: bool = False
    _truncated_s: float = math.inf

    def add_line(self, text: str) -> None:
        self._cues.append((self.seconds, len(self._sent)))
        self._sent += text
        if not self.was_cut:
            self.text = self._sent

    def truncate(self, seconds: float) -> None:
        """What a client has cut stays cut."""
        self._truncated_s = min(self._truncated_s, seconds)
        self.heard_until(self._truncated_s)

    def heard_until(self, seconds: float) -> None:
        """Nothing is lost, so a client's figure can correct the server's estimate."""
        self.was_cut = True
        times, places = zip(*self._cues, (self.seconds, len(self._sent)), strict=True)
        reached = np.interp(seconds, times, places) if seconds else 0
        ends = (word.end() for word in WORD.finditer(self._sent) if word.end() <= reached)
        self.text = self._sent[: max(ends, default=0)]


Part = Text | Utterance
