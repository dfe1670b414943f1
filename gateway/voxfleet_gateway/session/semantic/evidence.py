"""What `semantic_vad` learns from the workers about some speech: its words, and its intonation."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import hash_audio
from voxfleet_gateway.backend.tensor_cache import TensorCache, TensorSpec
from voxfleet_gateway.catalog import Catalog, ServedModel
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE, Capability, EncodeTask, Priority, Role

log = logging.getLogger(__name__)

_SURE_OF_WORD, _SURE_OF_END = 0.6, 0.7
_MAX_WAIT_S = 5
_AHEAD_S, _MAX_LEAD_S = 0.3, 0.6
_FAST = 2
"""Input counts as ahead only beyond this multiple of real time, so that a burst soon wears off."""
_told_of_absence = WeakSet[Catalog]()


class InputPace:
    """Holds back input that comes faster than real time until the evidence about it is in.

    Otherwise it would run past every pause, and turns would depend on how fast it was sent. Live
    input is never held back.
    """

    def __init__(self) -> None:
        self._lead_s = 0.0
        self._at = time.monotonic()
        self._overdue = WeakSet[asyncio.Task[Any]]()

    def on_input(self, seconds: float) -> None:
        now = time.monotonic()
        lead_s = max(0, self._lead_s - _FAST * (now - self._at)) + seconds
        self._lead_s, self._at = min(lead_s, _MAX_LEAD_S), now

    async def wait_if_ahead(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        pending = [task for task in tasks if not task.done() and task not in self._overdue]
        if pending and self._lead_s > _AHEAD_S:
            _, overdue = await asyncio.wait(pending, timeout=_MAX_WAIT_S)
            self._overdue |= overdue
            self._at = time.monotonic()


def guessed_ending(transcript: Transcript) -> str:
    """A transducer completes a sentence that breaks off, with words that it is unsure of."""
    words = list(transcript.passages[-1].words) if transcript.passages else []
    ending = ""
    while len(words) > 1 and (words[-1].probability or 1) < _SURE_OF_WORD:
        ending = words.pop().text + ending
    return ending


def is_from_transducer(transcript: Transcript) -> bool:
    return any(word.probability for passage in transcript.passages for word in passage.words)


def is_sure(transcript: Transcript) -> bool:
    """Of all of its words. Whisper is never as sure, because it also has their case to choose."""
    return math.prod(_probabilities(transcript)) >= (
        0.75 if is_from_transducer(transcript) else 0.55
    )


def is_sure_of_end(transcript: Transcript) -> bool:
    return all(each >= _SURE_OF_END for each in _probabilities(transcript)[-1:])


def _probabilities(transcript: Transcript) -> list[float]:
    """Of the tokens of its words."""
    return [math.exp(each.logprob) for each in transcript.logprobs if each.token.strip(" .,?!-")]


def find_turn_model(catalog: Catalog) -> ServedModel | None:
    """Only one that is ready, since a turn cannot wait for a worker."""
    name = catalog.default(Capability.TURN_DETECTION) or ""
    card = catalog.card(name)
    if card and Capability.TURN_DETECTION in card.capabilities and catalog.is_ready(name):
        _told_of_absence.discard(catalog)
        return ServedModel(name, card)
    if catalog not in _told_of_absence and not catalog.is_available(name):
        _told_of_absence.add(catalog)
        log.warning("no turn model is being served, so semantic_vad uses the transcript alone")
    return None


async def end_probability(backend: Backend, model: ServedModel, samples: Samples) -> float | None:
    """That the speaker has finished, by the turn model. None if it fails."""
    samples = samples[-round(model.card.window_seconds * SAMPLE_RATE) :]
    name = await hash_audio(f"{backend.key} {model.card.weights}", samples)
    spec = TensorSpec(
        name,
        size_bytes=0,
        stage=model.stage(Role.ENCODER),
        inputs=lambda: {"samples": samples},
        task=lambda audio: EncodeTask(audio=audio, embeddings=name),
    )
    try:
        tensors = await TensorCache(backend, [spec], Priority.LIVE).use(
            lambda: backend.tensors.get(name)
        )
    except VoxfleetError as error:
        log.warning("the turn model '%s' failed: %s", model.name, error.message)
        return None
    return float(tensors["probability"][0])
