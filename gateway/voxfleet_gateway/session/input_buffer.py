"""The input audio that is not yet committed, and the transcription already under way on it."""

import asyncio

import numpy as np

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.items import InputSegment, UserSpeech, new_id
from voxfleet_gateway.session.transcriber import LiveTranscriber, PartialResults
from voxfleet_shared.messages import SAMPLE_RATE

_SAMPLE_BYTES = np.dtype(np.float32).itemsize
_MIN_SEGMENT_S = 10
"""So much speech before a pause is transcribed well alone, so it is not transcribed again."""


class InputBuffer:
    """Positions are in samples since the call began."""

    def __init__(self) -> None:
        self.start = 0
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data) // _SAMPLE_BYTES

    @property
    def end(self) -> int:
        return self.start + len(self)

    def append(self, samples: Samples) -> None:
        self._data += samples.tobytes()

    def copy_before(self, position: int) -> Samples:
        return np.frombuffer(self._data[: self._offset(position)], np.float32)

    def drop_before(self, position: int) -> None:
        del self._data[: self._offset(position)]
        self.start = max(self.start, position)

    def _offset(self, position: int) -> int:
        return max(0, position - self.start) * _SAMPLE_BYTES


class OpenTurn:
    """A turn that is still being spoken: its closed segments, then all of the input buffer.

    At a pause, the buffer so far becomes a tentative segment, and its transcription starts. If the
    user goes on, a long one is closed and a short one is discarded.
    """

    def __init__(
        self, call: CallContext, transcriber: LiveTranscriber, buffer: InputBuffer
    ) -> None:
        self.item_id = new_id("item")
        self.partials = PartialResults(call.events, self.item_id)
        self.start = buffer.start
        self.is_announced = False
        """Whether `SpeechStarted` has been emitted."""
        self._call = call
        self._transcriber = transcriber
        self._buffer = buffer
        self._closed: list[InputSegment] = []
        self._tentative: InputSegment | None = None
        self._partial_pass: asyncio.Task[None] | None = None
        self._last_pass_end = buffer.end

    @property
    def held_samples(self) -> int:
        return len(self._buffer) + sum(len(segment.samples) for segment in self._closed)

    @property
    def tail_s(self) -> float:
        """How much audio has followed the tentative segment."""
        if not self._tentative:
            return 0
        return (len(self._buffer) - len(self._tentative.samples)) / SAMPLE_RATE

    def pause(self, position: int) -> UserSpeech:
        """Returns the turn as it will be if nothing more is said."""
        self._cancel_partial_pass()
        self._tentative = self._tentative or InputSegment(self._buffer.copy_before(position))
        return self._transcriber.start([*self._closed, self._tentative])

    def resume(self) -> None:
        if self._tentative and self._tentative.seconds >= _MIN_SEGMENT_S:
            self._close_tentative()
        self.discard_tentative()

    def discard_tentative(self) -> None:
        self._cancel_partial_pass()
        if self._tentative:
            self._tentative.cancel()
            self._tentative = None

    def abandon(self) -> None:
        self.discard_tentative()
        for segment in self._closed:
            segment.cancel()

    def close_segment(self, position: int) -> None:
        if self._buffer.start < position:
            self.discard_tentative()
            self.pause(position)
            self._close_tentative()

    def keep_only_text(self) -> None:
        self.close_segment(self._buffer.end)
        for segment in self._closed:
            segment.drop_samples()

    def update_partials(self, interval_s: float) -> None:
        """Start another pass over the turn, if one is due."""
        end = self._buffer.end
        is_busy = self._tentative or (self._partial_pass and not self._partial_pass.done())
        if not is_busy and end - self._last_pass_end >= interval_s * SAMPLE_RATE:
            self._last_pass_end = end
            if self._transcriber.admit_partial():
                latest = InputSegment(self._buffer.copy_before(end))
                so_far = self._transcriber.start([*self._closed, latest])
                self._partial_pass = self._call.tasks.create_task(self._emit_partial(so_far))
                self._partial_pass.add_done_callback(lambda _: latest.cancel())

    async def _emit_partial(self, so_far: UserSpeech) -> None:
        if isinstance(transcript := await so_far.transcript(), Transcript):
            self.partials.add_hypothesis(transcript.text)

    def _close_tentative(self) -> None:
        assert self._tentative
        self._buffer.drop_before(self._buffer.start + len(self._tentative.samples))
        self._closed.append(self._tentative)
        self._tentative = None

    def _cancel_partial_pass(self) -> None:
        if self._partial_pass:
            self._partial_pass.cancel()
