"""The user's speech, as a part of a message."""

import asyncio
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from voxfleet_gateway.asr.transcript import Transcript, in_sequence
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.chat.pipeline import NO_SPEECH
from voxfleet_gateway.session.options import Json
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE

LONGEST_TURN_S = 600

Hearing = asyncio.Task[Transcript | VoxfleetError]


class Stretch:
    """Speech that is transcribed in one go, if its text is needed."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.seconds = len(samples) / SAMPLE_RATE
        self.hearing: Hearing | None = None

    def cancel(self) -> None:
        if self.hearing:
            self.hearing.cancel()

    def drop_samples(self) -> None:
        self.samples = np.empty(0, np.float32)


class Utterance:
    def __init__(self, stretches: Sequence[Stretch]) -> None:
        self.seconds = sum(stretch.seconds for stretch in stretches)
        self.is_transcribed = all(stretch.hearing for stretch in stretches)
        self.shown: str | None = None
        """The transcript, once the client has had it."""
        self._stretches = stretches
        self._text: str | None = None
        self._shared: Callable[[], Samples | None] = lambda: None

    @property
    def characters(self) -> int:
        return len(self._text or "")

    @property
    def audio_bytes(self) -> int:
        return sum(each.samples.nbytes for each in self._stretches)

    def view(self) -> Json:
        return {"type": "input_audio", "transcript": self.shown}

    async def transcript(self) -> Transcript | VoxfleetError:
        pieces = []
        for hearing in [stretch.hearing for stretch in self._stretches if stretch.hearing]:
            piece = await asyncio.shield(hearing)  # Others wait for it too.
            if isinstance(piece, VoxfleetError):
                return piece
            pieces.append(piece)
        transcript = in_sequence(pieces)
        self._text = transcript.text
        return transcript

    def keep_only_text(self) -> None:
        if self._text is not None:
            self._stretches = ()

    async def for_model(self, hears: bool) -> str | Samples:
        """If transcription failed, the conversation pipeline gets the samples and tries again."""
        if not hears and self.is_transcribed and self._text is None:
            await self.transcript()
        if self._stretches and (hears or self._text is None):
            return self._joined()
        return self._text or NO_SPEECH

    def _joined(self) -> Samples:
        """Responses that run together share one copy."""
        if len(self._stretches) == 1:
            return self._stretches[0].samples
        if (samples := self._shared()) is None:
            samples = np.concatenate([stretch.samples for stretch in self._stretches])
            self._shared = weakref.ref(samples)
        return samples
