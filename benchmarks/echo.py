"""A worker whose model only echoes, in the real handlers and loop: `echo MODEL ROLE REDIS_URL`."""

import asyncio
import itertools
import os
import sys
from collections.abc import AsyncGenerator, Iterator, Sequence
from types import SimpleNamespace

import numpy as np
import uvloop

from voxfleet_services.family import AudioClip, EncodedWindow
from voxfleet_services.roles.decoder import WindowDecoder
from voxfleet_services.roles.encoder import EncoderHandler
from voxfleet_services.roles.handler import Handler, StreamingHandler, WorkerContext
from voxfleet_services.roles.vocoder import Vocoder
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import tune_process
from voxfleet_services.worker.loop import WorkerLoop
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.consumer import Claim, Consumer
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.chat import ChatDelta, ChatTask
from voxfleet_shared.concurrency import race
from voxfleet_shared.config import BusConfig
from voxfleet_shared.messages import (
    AsrArchitecture,
    Capability,
    Finish,
    ModelCard,
    Role,
    Token,
    WorkerStatus,
)
from voxfleet_shared.speech import AudioChunk, SynthesisTask
from voxfleet_shared.tensor_format import Tensors
from voxfleet_shared.transcription import ScoredText

_POSITIONS, _WIDTH = 1500, 1280
"""whisper-large-v3-turbo's, which a GPU sends whole, in 16 bits."""
LLM_WIDTH = 4096
_TEXT = "The capital of France is Paris, which lies on the Seine."
_TOKEN_S = 0.02
_RATE = 22_050
_CHARACTERS_PER_SECOND = 15


def _card(capability: Capability, *roles: Role, **facts: object) -> ModelCard:
    named = {"family": "echo", "source": "echo", "weights": "none"}
    return ModelCard(**named, roles=roles, capabilities=(capability,), **facts)


CARDS = {
    "asr": _card(
        Capability.TRANSCRIPTION,
        Role.ENCODER,
        Role.DECODER,
        asr=AsrArchitecture.ENCODER_DECODER,
        languages=("en",),
        window_seconds=30,
        tokens_per_second=_POSITIONS / 30,
        width=_WIDTH,
    ),
    "chat": _card(Capability.CHAT, Role.DECODER, context=8192),
    "audio-llm": _card(
        Capability.CHAT,
        Role.ENCODER,
        Role.DECODER,
        asr=AsrArchitecture.LLM,
        context=1 << 21,
        tokens_per_second=6.25,
        width=LLM_WIDTH,
    ).model_copy(update={"capabilities": (Capability.CHAT, Capability.EMBEDDING)}),
    "voice": _card(
        Capability.SPEECH,
        Role.VOCODER,
        voices={"en": ("echo",)},
        stock_voices={"en": {"woman": "echo"}},
    ),
}


class _Network:
    """A tower, a transcriber and a vocoder."""

    batch_size = 16
    variant = "echo"

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self._states = random.normal(size=(_POSITIONS, _WIDTH)).astype(np.float16)
        self._second = AudioChunk.of(random.normal(0, 0.1, _RATE).astype(np.float32), _RATE).pcm

    def warm_up(self) -> None:
        pass

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        return [{"embeddings" if clip.whole else "states": self._states} for clip in clips]

    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[ScoredText]:
        sure = {"language": "en", "language_probability": 1, "temperature": 0, "avg_logprob": 0}
        texts = (f" {_TEXT}" * max(1, round(each.task.seconds / 4)) for each in windows)
        return [ScoredText(text=it, compression_ratio=1, no_speech_prob=0, **sure) for it in texts]

    def fetch(self, voice: str, or_default: bool) -> str:
        return voice

    def synthesise(self, task: SynthesisTask) -> Iterator[AudioChunk]:
        seconds = max(1, round(len(task.text) / _CHARACTERS_PER_SECOND))
        yield AudioChunk(pcm=self._second * seconds, rate=_RATE)


class _Writer(StreamingHandler):
    """A word to a delta, at an engine's pace: a burst would cost the gateway less."""

    async def _start(self, claim: Claim) -> AsyncGenerator[ChatDelta]:
        return self._write(ChatTask.model_validate_json(claim.payload).max_tokens or 1)

    async def _write(self, count: int) -> AsyncGenerator[ChatDelta]:
        ending = Finish(cut_off=False, prompt_tokens=20, audio_tokens=0, output_tokens=count)
        for number, word in zip(range(1, count + 1), itertools.cycle(_TEXT.split())):
            last = ending if number == count else None
            yield ChatDelta(content=f" {word}", tokens=(Token(id=number),), ending=last)
            await asyncio.sleep(_TOKEN_S)


def _handler(stage: ModelStage, place: WorkerContext) -> Handler:
    if stage.role is Role.DECODER and CARDS[stage.model].context:
        return _Writer(SimpleNamespace(capacity=256, variant="echo"), place)
    kinds = {Role.ENCODER: EncoderHandler, Role.DECODER: WindowDecoder, Role.VOCODER: Vocoder}
    return kinds[stage.role](_Network(), place)


async def _work(stage: ModelStage, url: str) -> None:
    tune_process()
    bus, config, name = Bus(url), BusConfig(), f"{stage.model}-{stage.role}"
    consumer = Consumer(bus, stage, config.lease_s, name)
    runtime = Runtime(device="cuda")  # So that it neither shares cores nor gives way to calls.
    handler = _handler(stage, WorkerContext(None, runtime, TensorStore(bus), consumer.send_delta))
    announcement = WorkerStatus(
        worker=name,
        role=stage.role,
        model=stage.model,
        host="localhost",
        pid=os.getpid(),
        state="ready",
        card=CARDS[stage.model],
        capacity=handler.batch_size * handler.concurrency,
    )

    async def keep_announcing() -> None:
        while True:
            await bus.retry(lambda: announce(bus, announcement, config.lease_s))
            await asyncio.sleep(config.lease_s / 6)

    loop = WorkerLoop(consumer, handler, config, runtime.heartbeat)
    await race(loop.run(asyncio.Event()), keep_announcing())


if __name__ == "__main__":
    model, role, redis_url = sys.argv[1:]
    uvloop.run(_work(ModelStage(model, Role(role)), redis_url))
