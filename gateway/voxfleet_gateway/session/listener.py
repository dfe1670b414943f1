"""The input audio buffer: finds the user's turns, and commits them to the conversation.

Speech is followed even when the client commits, so that transcription has a head start.
"""

import asyncio
import math
import time

import numpy as np

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad
from voxfleet_gateway.audio.wire import WireDecoder
from voxfleet_gateway.session.audio_options import TurnDetection
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.items import Message
from voxfleet_gateway.session.models import model_hears
from voxfleet_gateway.session.open_turn import OpenTurn
from voxfleet_gateway.session.responder import Responder
from voxfleet_gateway.session.scribe import Scribe
from voxfleet_gateway.session.tape import Tape
from voxfleet_gateway.session.turns import Edge, TurnDetector
from voxfleet_gateway.session.utterance import LONGEST_TURN_S
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE

_BUFFER = "input_audio_buffer"
_KEPT_SILENCE_S = 30
_HARMLESS_TAIL_S = 1
"""A commit may lose this much after the last speech, so that the work begun in the pause stands."""
_RECORDING = 2 * SAMPLE_RATE
"""A block this long comes from a file, and is long enough for its level to be judged."""
_LONGEST_BLOCK_S = 30
_UNASKED = TurnDetection()


class Listener:
    def __init__(self, call: Call, scribe: Scribe, responder: Responder) -> None:
        self._call = call
        self._scribe = scribe
        self._responder = responder
        self._decoder = WireDecoder(call.options.audio.input.format.type)
        self._voice = Vad(call.backend.vad)
        self._turns = TurnDetector()
        self._tape = Tape()
        self._judged_to = self._idle_from = self._spoken_to = 0
        self._unjudged: Samples = np.empty(0, np.float32)
        self._turn: OpenTurn | None = None

    async def append(self, data: bytes) -> None:
        """One event can hold half an hour, which is taken in even blocks."""
        self._check_room(seconds := self._decoder.format.seconds_in(len(data)))
        size = math.ceil(len(data) / math.ceil(seconds / _LONGEST_BLOCK_S)) if data else 1
        for at in range(0, len(data), size):
            await self._append_block(data[at : at + size])

    async def _append_block(self, data: bytes) -> None:
        samples = self._decoder.feed(data)
        self._make_room(len(samples))
        self._tape.add(samples)
        for chance in await self._chances(samples):
            self._judged_to += FRAME_SAMPLES
            if edge := self._turns.step(chance, self._call.options.turn_detection or _UNASKED):
                self._follow(edge)
        options = self._call.options
        if not self._turns.in_turn:
            self._drop_old_silence()
        elif self._turn and options.transcription and not options.converses:
            self._turn.keep_captioning(options.transcription.partial_every_s)
        self._watch_for_idleness()
        await self._scribe.catch_up()

    def commit(self) -> None:
        if not self._turn and not len(self._tape):
            raise InvalidRequestError(
                "The input audio buffer is empty, so there is nothing to commit.",
                code="input_audio_buffer_commit_empty",
            )
        call, turn = self._call, self._turn or self._open()
        if turn.paused_s > _HARMLESS_TAIL_S or model_hears(call.backend, call.options):
            turn.doubt()  # What follows the speech may be a murmur, or a sound that is asked about.
        self._tell_of_stop(turn, self._tape.end)
        self._commit(turn, self._tape.end)

    def clear(self) -> None:
        self._responder.drop_draft()
        if self._turn:
            self._turn.abandon()
        self._reset(self._tape.end)
        self._call.outbox.emit(f"{_BUFFER}.cleared")

    def take_new_options(self) -> None:
        if (format := self._call.options.audio.input.format.type) is not self._decoder.format:
            self._decoder = WireDecoder(format)
        if self._turn:
            self._turn.doubt()

    async def _chances(self, samples: Samples) -> list[float]:
        samples = np.concatenate([self._unjudged, samples])
        whole = len(samples) - len(samples) % FRAME_SAMPLES
        frames, self._unjudged = samples[:whole], samples[whole:].copy()
        if whole >= _RECORDING:
            return list(await asyncio.to_thread(self._voice.probabilities, frames))
        return list(self._voice.as_it_is(frames)) if whole else []

    def _follow(self, edge: Edge) -> None:
        rules, self._spoken_to = self._call.options.turn_detection, self._judged_to
        turn = self._turn = self._turn or self._begin(rules)
        if rules and not turn.is_announced:  # It may have begun before detection was turned on.
            self._announce(turn, rules)
        if edge in (Edge.STARTED, Edge.RESUMED):
            self._responder.drop_draft()
            turn.resume()
        elif edge is Edge.PAUSED:
            utterance = turn.pause(self._judged_to)
            if rules and rules.create_response:
                self._responder.draft(Message("user", [utterance]))
        elif rules:
            self._end(turn, self._judged_to, rules)

    def _begin(self, rules: TurnDetection | None) -> OpenTurn:
        if rules:
            onset = self._judged_to - self._turns.voiced_frames * FRAME_SAMPLES
            self._tape.drop_before(onset - rules.prefix_padding_ms * SAMPLE_RATE // 1000)
        return self._open()

    def _announce(self, turn: OpenTurn, rules: TurnDetection) -> None:
        turn.is_announced = True
        fields = {"audio_start_ms": _ms(turn.start), "item_id": turn.item_id}
        self._call.outbox.emit(f"{_BUFFER}.speech_started", **fields)
        self._responder.yield_the_floor(rules)

    def _end(self, turn: OpenTurn, position: int, rules: TurnDetection) -> None:
        quiet_s = self._turns.quiet_frames * FRAME_SAMPLES / SAMPLE_RATE
        self._tell_of_stop(turn, position)
        draft = self._responder.take_draft()
        self._commit(turn, position)
        if rules.create_response:
            self._responder.answer_turn(draft, spoken_at=time.monotonic() - quiet_s)

    def _tell_of_stop(self, turn: OpenTurn, position: int) -> None:
        if turn.is_announced:
            fields = {"audio_end_ms": _ms(position), "item_id": turn.item_id}
            self._call.outbox.emit(f"{_BUFFER}.speech_stopped", **fields)

    def _commit(self, turn: OpenTurn, position: int) -> None:
        self._responder.drop_draft()
        history, utterance = self._call.history, turn.pause(position)
        previous = history.items[-1].id if history.items else None
        fields = {"item_id": turn.item_id, "previous_item_id": previous}
        self._call.outbox.emit(f"{_BUFFER}.committed", **fields)
        history.add(Message("user", [utterance], id=turn.item_id))
        self._scribe.conclude(utterance, turn.caption)
        self._reset(position)

    def _open(self) -> OpenTurn:
        return OpenTurn(self._call, self._scribe, self._tape)

    def _reset(self, position: int) -> None:
        self._tape.drop_before(position)
        self._turn, self._turns, self._idle_from = None, TurnDetector(), position

    def _drop_old_silence(self) -> None:
        oldest = self._tape.end - _KEPT_SILENCE_S * SAMPLE_RATE
        if self._turn:
            if self._spoken_to > oldest:
                return
            self._turn.settle_until(self._spoken_to)
        self._tape.drop_before(oldest)

    def _check_room(self, seconds: float) -> None:
        """Nothing can make room if the client ends the turns, and the model needs their sound."""
        call, held = self._call, self._turn.held_samples if self._turn else 0
        is_full = held / SAMPLE_RATE + seconds > LONGEST_TURN_S
        if is_full and not call.options.turn_detection and model_hears(call.backend, call.options):
            raise InvalidRequestError(
                f"The input audio buffer holds {LONGEST_TURN_S} s; commit or clear it.",
                param="audio",
                code="input_audio_buffer_full",
            )

    def _make_room(self, count: int) -> None:
        if not self._turn or self._turn.held_samples + count <= LONGEST_TURN_S * SAMPLE_RATE:
            return
        if rules := self._call.options.turn_detection:
            self._end(self._turn, self._tape.end, rules)
        elif not model_hears(self._call.backend, self._call.options):
            self._turn.keep_only_text()

    def _watch_for_idleness(self) -> None:
        rules, now = self._call.options.turn_detection, self._tape.end
        if self._turn or not (rules and rules.idle_timeout_ms and self._responder.awaits_user):
            self._idle_from = now
        elif _ms(now - self._idle_from) >= rules.idle_timeout_ms:
            self._tape.drop_before(self._idle_from)
            turn = self._open()
            span = {"audio_start_ms": _ms(self._idle_from), "audio_end_ms": _ms(now)}
            self._call.outbox.emit(f"{_BUFFER}.timeout_triggered", **span, item_id=turn.item_id)
            self._commit(turn, now)
            if rules.create_response:
                self._responder.answer_turn(None, spoken_at=time.monotonic())


def _ms(samples: int) -> int:
    return samples * 1000 // SAMPLE_RATE
