"""Finds the user's turns in the input audio, and commits them to the history.

The VAD runs even when the client commits, so that transcription has a head start.
"""

import asyncio
import math
import time
from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from voxfleet_gateway.asr.chunking import quietest_frame
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio import vad
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.session import events
from voxfleet_gateway.session.config import TurnDetectionConfig
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.items import (
    InputSegment,
    MessageItem,
    TranscriptionTask,
    UserSpeech,
    new_id,
)
from voxfleet_gateway.session.partials import PartialResults
from voxfleet_gateway.session.responder import Responder
from voxfleet_gateway.session.transcriber import LiveTranscriber
from voxfleet_shared.messages import SAMPLE_RATE

MAX_TURN_S = 600
MAX_BLOCK_S = 30

_MAX_SILENCE_S = 30
_MAX_DROPPED_TAIL_S = 1
"""A commit may lose this much after the last speech, so that the work begun in the pause stands."""
_MIN_LEVELLED_SAMPLES = 2 * SAMPLE_RATE
"""A block this long comes from a file, and is long enough for its level to be measured."""
_SAMPLE_BYTES = np.dtype(np.float32).itemsize
_MIN_SEGMENT_S = 10
"""So much speech before a pause is transcribed well alone, so it is not transcribed again."""
_MAX_WHOLE_PASS_S = 4
"""Partial passes cover all of a segment this short, which is enough to identify its language."""
_CUT_FRAMES = 18
"""How far back a pass looks for a gap between words to start in."""
_DEFAULTS = TurnDetectionConfig()


class TurnEdge(Enum):
    STARTED = auto()
    PAUSED = auto()
    """The turn may be over."""
    RESUMED = auto()
    STOPPED = auto()


class TurnDetector:
    """Finds where a turn starts, pauses and stops, from each frame's probability of speech."""

    def __init__(self) -> None:
        self.in_turn = False
        self.speech_frames = 0
        """In a row, before the turn started."""
        self.silent_frames = 0
        """In a row, within the turn."""

    def step(self, probability: float, config: TurnDetectionConfig) -> TurnEdge | None:
        if not self.in_turn:
            self.speech_frames = self.speech_frames + 1 if probability >= config.threshold else 0
            self.in_turn, self.silent_frames = self.speech_frames >= vad.MIN_SPEECH_FRAMES, 0
            return TurnEdge.STARTED if self.in_turn else None
        was_paused = self.silent_frames >= vad.MIN_PAUSE_FRAMES
        if probability >= vad.speech_threshold(config.threshold, in_speech=not was_paused):
            self.silent_frames = 0
            return TurnEdge.RESUMED if was_paused else None
        self.silent_frames += 1
        if self.silent_frames >= math.ceil(config.silence_ms / 1000 / vad.FRAME_SECONDS):
            self.in_turn, self.speech_frames = False, 0
            return TurnEdge.STOPPED
        return TurnEdge.PAUSED if self.silent_frames == vad.MIN_PAUSE_FRAMES else None


class InputBuffer:
    """The audio that is not yet committed. Positions are in samples since the call began."""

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

    def copy_from(self, position: int) -> Samples:
        return np.frombuffer(self._data[self._offset(position) :], np.float32)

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
        self._closed_emitted = 0
        """How many of the closed segments the partial results have covered."""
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
        self._transcriber.start(speech := UserSpeech([*self._closed, self._tentative]))
        return speech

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
            segment.samples = np.empty(0, np.float32)

    def update_partials(self, interval_s: float) -> None:
        """Start another pass over the end of the turn, if one is due."""
        end = self._buffer.end
        is_busy = self._tentative or (self._partial_pass and not self._partial_pass.done())
        if not is_busy and end - self._last_pass_end >= interval_s * SAMPLE_RATE:
            self._last_pass_end = end
            if self._transcriber.admit_partial():
                self._start_partial_pass()

    def _start_partial_pass(self) -> None:
        start = round(self.partials.next_start_s * SAMPLE_RATE) - _CUT_FRAMES * vad.FRAME_SAMPLES
        is_tail = start > self._buffer.start and len(self._buffer) > _MAX_WHOLE_PASS_S * SAMPLE_RATE
        if is_tail:
            # A transducer often writes nothing for a clip that starts within a word.
            start += (
                quietest_frame(self._buffer.copy_from(start), 0, _CUT_FRAMES) * vad.FRAME_SAMPLES
            )
        else:
            start = self._buffer.start
        latest = self._transcriber.start_partial(self._buffer.copy_from(start), is_tail)
        self._partial_pass = self._call.tasks.create_task(
            self._emit_partial(latest, start, is_tail)
        )
        self._partial_pass.add_done_callback(lambda _: latest.cancel())

    async def _emit_partial(self, latest: TranscriptionTask, start: int, is_tail: bool) -> None:
        """Closing a segment cancels this, so the closed ones are those that precede `latest`."""
        if self._closed_emitted < len(self._closed):
            if not isinstance(closed := await UserSpeech(self._closed).transcript(), Transcript):
                return
            self.partials.add_final(closed.text)
            self._closed_emitted = len(self._closed)
        if isinstance(transcript := await latest, Transcript):
            self.partials.add_pass(transcript, start / SAMPLE_RATE, is_tail)

    def _close_tentative(self) -> None:
        assert self._tentative
        self._buffer.drop_before(self._buffer.start + len(self._tentative.samples))
        self._closed.append(self._tentative)
        self._tentative = None

    def _cancel_partial_pass(self) -> None:
        if self._partial_pass:
            self._partial_pass.cancel()


class TurnManager:
    """Owns the input buffer, and drives the transcriber and the responder at each turn edge."""

    def __init__(
        self, call: CallContext, transcriber: LiveTranscriber, responder: Responder
    ) -> None:
        self._call = call
        self._transcriber = transcriber
        self._responder = responder
        self._vad = vad.Vad(call.backend.vad)
        self._detector = TurnDetector()
        self._buffer = InputBuffer()
        self._vad_position = self._idle_start = self._last_edge = 0
        self._partial_frame: Samples = np.empty(0, np.float32)
        self._turn: OpenTurn | None = None

    async def append(self, blocks: Iterable[Samples], seconds: float) -> None:
        self._check_space(seconds)
        for samples in blocks:
            self._make_space(len(samples))
            self._buffer.append(samples)
            for probability in await self._run_vad(samples):
                self._vad_position += vad.FRAME_SAMPLES
                config = self._call.config.turn_detection or _DEFAULTS
                if edge := self._detector.step(probability, config):
                    self._on_edge(edge)
            if not self._detector.in_turn:
                self._drop_old_silence()
            elif self._turn and (interval_s := self._call.config.partial_interval_s):
                self._turn.update_partials(interval_s)
            self._check_idle_timeout()
            await self._transcriber.catch_up()

    def commit(self) -> None:
        if not self._turn and not len(self._buffer):
            message = "The input audio buffer is empty, so there is nothing to commit."
            raise events.CommandError("buffer_empty", message)
        turn = self._turn or self._new_turn()
        if turn.tail_s > _MAX_DROPPED_TAIL_S or self._call.model_takes_audio():
            # What follows the speech may be a murmur, or a sound that the user asks about.
            turn.discard_tentative()
        self._commit(turn, self._buffer.end)

    def clear(self) -> None:
        self._responder.discard_speculative()
        if self._turn:
            self._turn.abandon()
        self._reset(self._buffer.end)

    def discard_speculative_work(self) -> None:
        self._responder.discard_speculative()
        if self._turn:
            self._turn.discard_tentative()

    async def _run_vad(self, samples: Samples) -> list[float]:
        samples = np.concatenate([self._partial_frame, samples])
        whole = len(samples) - len(samples) % vad.FRAME_SAMPLES
        frames, self._partial_frame = samples[:whole], samples[whole:].copy()
        if whole >= _MIN_LEVELLED_SAMPLES:
            return list(await asyncio.to_thread(self._vad.probabilities, frames))
        return list(self._vad.raw_probabilities(frames)) if whole else []

    def _on_edge(self, edge: TurnEdge) -> None:
        config, self._last_edge = self._call.config.turn_detection, self._vad_position
        if config and not self._turn:
            onset = self._vad_position - self._detector.speech_frames * vad.FRAME_SAMPLES
            self._buffer.drop_before(onset - config.prefix_padding_ms * SAMPLE_RATE // 1000)
        turn = self._turn = self._turn or self._new_turn()
        if config and not turn.is_announced:  # It may have begun before detection was turned on.
            turn.is_announced = True
            self._call.events.put(events.SpeechStarted(turn.item_id, _to_ms(turn.start)))
            self._responder.on_speech_started(config)
        if edge in (TurnEdge.STARTED, TurnEdge.RESUMED):
            self._responder.discard_speculative()
            turn.resume()
        elif edge is TurnEdge.PAUSED:
            speech = turn.pause(self._vad_position)
            if config and config.auto_respond:
                self._responder.speculate(MessageItem("user", (speech,)))
        elif config:
            self._end_turn(turn, self._vad_position, config)

    def _end_turn(self, turn: OpenTurn, position: int, config: TurnDetectionConfig) -> None:
        silence_s = self._detector.silent_frames * vad.FRAME_SECONDS
        speculative = self._responder.take_speculative()
        self._commit(turn, position)
        if config.auto_respond:
            self._responder.respond_to_turn(speculative, speech_end=time.monotonic() - silence_s)

    def _commit(self, turn: OpenTurn, position: int) -> None:
        emit, history = self._call.events.put, self._call.history
        if turn.is_announced:
            emit(events.SpeechStopped(turn.item_id, _to_ms(position)))
        self._responder.discard_speculative()
        speech = turn.pause(position)
        emit(events.TurnCommitted(turn.item_id, history.items[-1].id if history.items else None))
        history.add(MessageItem("user", (speech,), id=turn.item_id))
        self._transcriber.finalise(speech, turn.partials)
        self._reset(position)

    def _new_turn(self) -> OpenTurn:
        return OpenTurn(self._call, self._transcriber, self._buffer)

    def _reset(self, position: int) -> None:
        self._buffer.drop_before(position)
        self._turn, self._detector, self._idle_start = None, TurnDetector(), position

    def _drop_old_silence(self) -> None:
        oldest = self._buffer.end - _MAX_SILENCE_S * SAMPLE_RATE
        if self._turn:
            if self._last_edge > oldest:
                return
            self._turn.close_segment(self._last_edge)
        self._buffer.drop_before(oldest)

    def _check_space(self, seconds: float) -> None:
        """Nothing can be freed if the client ends the turns, and the model needs their audio."""
        call, held = self._call, self._turn.held_samples if self._turn else 0
        is_full = held / SAMPLE_RATE + seconds > MAX_TURN_S
        if is_full and not call.config.turn_detection and call.model_takes_audio():
            message = f"The input audio buffer holds {MAX_TURN_S} s; commit or clear it."
            raise events.CommandError("buffer_full", message)

    def _make_space(self, count: int) -> None:
        if not self._turn or self._turn.held_samples + count <= MAX_TURN_S * SAMPLE_RATE:
            return
        if config := self._call.config.turn_detection:
            self._end_turn(self._turn, self._buffer.end, config)
        elif not self._call.model_takes_audio():
            self._turn.keep_only_text()

    def _check_idle_timeout(self) -> None:
        config, now = self._call.config.turn_detection, self._buffer.end
        if self._turn or not (config and config.idle_timeout_ms and self._responder.awaits_user):
            self._idle_start = now
        elif _to_ms(now - self._idle_start) >= config.idle_timeout_ms:
            self._buffer.drop_before(self._idle_start)
            turn = self._new_turn()
            start_ms = _to_ms(self._idle_start)
            self._call.events.put(events.IdleTimedOut(turn.item_id, start_ms, _to_ms(now)))
            self._commit(turn, now)
            if config.auto_respond:
                self._responder.respond_to_turn(None, speech_end=time.monotonic())


def _to_ms(samples: int) -> int:
    return samples * 1000 // SAMPLE_RATE
