"""The requests that clients choose from, each with the answer that is due.

That is the baseline, which for a tiny checkpoint must agree with its references.
"""

import asyncio
import io
import random
import wave
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from tests.chaos import exchanges
from tests.chaos.balancer import Balancer, Gateway
from tests.support import reference
from tests.support.realtime import PCM_BYTES_PER_SECOND, on_the_wire
from tests.support.sentences import QUESTIONS, VARIED
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.messages import SAMPLE_RATE

Exchange = Callable[[Gateway], exchanges.Chunks]
Case = dict[str, Any]
Check = Callable[[bytes], bool]

# A call cuts longer sentences by the clock, which changes their sound.
_BRIEF = ("Good morning.", "Come in.", "Sit down.", "It is late.", "Thank you.", "See you soon.")
_NEW_WINDOW = " [pause:3.5s] "
_MEGABYTES_OF_SILENCE = " [pause:60s] [pause:60s] [pause:60s] "
_CONCURRENCY = 3
_PCM_BYTES_PER_TOKEN = PCM_BYTES_PER_SECOND // 25


@dataclass(frozen=True)
class Request:
    kind: str
    exchange: Exchange
    answer: bytes


async def baseline_requests(balancer: Balancer, random: random.Random, each: int) -> list[Request]:
    """So many of each kind."""
    turn = asyncio.Semaphore(_CONCURRENCY)

    async def answered(kind: str, exchange: Exchange, is_right: Check = bool) -> Request:
        async with turn:
            answer = await _whole(exchange(balancer.next()))
        if not (answer.strip() and is_right(answer)):
            shown = f"{len(answer)} bytes, {answer[:200]!r}"
            raise RuntimeError(f"the baseline answer to a {kind} is wrong: {shown}")
        return Request(kind, exchange, answer)

    sets = [await _one_of_each(balancer, random) for _ in range(each)]
    known = await _from_references(balancer, random, each) if reference.FOLDER.is_dir() else []
    unknown = [answered(*item) for exchanges in sets for item in exchanges.items()]
    return await gather_or_cancel([*unknown, *(answered(*item) for item in known)])


async def _one_of_each(balancer: Balancer, random: random.Random) -> dict[str, Exchange]:
    def sentences(count: int, between: str = " ") -> str:
        return between.join(random.sample(VARIED, count))

    texts = [sentences(1), sentences(3, _NEW_WINDOW), random.choice(QUESTIONS)]
    sounds = await gather_or_cancel(
        _whole(exchanges.speech(text, balancer.next())) for text in texts
    )
    clip, windows, question = _wav(sounds[0]), _wav(sounds[1]), sounds[2]
    return {
        "transcription": partial(exchanges.transcription, clip),
        "streamed transcription": partial(exchanges.streamed_transcription, windows),
        "chat": partial(exchanges.chat, random.choice(QUESTIONS)),
        "streamed chat": partial(exchanges.streamed_chat, random.choice(QUESTIONS)),
        "speech": partial(exchanges.speech, sentences(2)),
        "long speech": partial(exchanges.speech, sentences(2, _MEGABYTES_OF_SILENCE)),
        "embedding": partial(exchanges.embedding, "whisper", clip, balancer),
        "transcription job": partial(exchanges.transcription_job, windows, balancer),
        "speech job": partial(exchanges.speech_job, sentences(4), balancer),
        "call": partial(exchanges.realtime, question, " ".join(random.sample(_BRIEF, 3))),
    }


async def _from_references(
    balancer: Balancer, random: random.Random, each: int
) -> list[tuple[str, Exchange, Check]]:
    """The tiny checkpoints know these cases by heart, so no rounding changes a token."""

    def cases(family: str, names: str) -> list[Case]:
        chosen = [
            case for case in reference.cases(family)["cases"] if case["name"] in names.split()
        ]
        return random.sample(chosen, min(each, len(chosen)))

    known: list[tuple[str, Exchange, Check]] = []
    for family in ("ultravox", "funaudiochat"):
        for case in cases(family, "france sum sky week hello"):
            exchange = partial(exchanges.audio_chat, family, _clip(family, case))
            known.append((f"{family} chat", exchange, _is(f"{case['output_text']}\nstop")))
    for case in cases("moss", "greeting order solo meeting"):
        exchange = partial(exchanges.diarized_transcription, _clip("moss", case))
        segments = "".join(exchanges.SEGMENT.format(**segment) for segment in case["segments"])
        known.append(("moss transcription", exchange, _is(segments)))
    for case in cases("dots", "france sky"):
        exchange = partial(exchanges.embedding, "dots", _clip("dots", case), balancer)
        known.append(("dots embedding", exchange, partial(_has_rows, "dots", case)))
    for case in cases("ultravox", "france sum sky week"):
        question = on_the_wire(reference.samples("ultravox", case["audios"][0]))
        sounds = await _audio_of_chunks(case["output_text"], balancer)
        exchange = partial(exchanges.spoken_call, question, sounds)
        known.append(("spoken call", exchange, _is(case["output_text"])))
    return known + await _cloned_speech(balancer, random)


async def _audio_of_chunks(answer: str, balancer: Balancer) -> dict[str, bytes]:
    """An answer this short is cut once at most, and no sooner than before its last three words."""
    words = answer.split()
    cuts = range(len(words) - 3, len(words) + 1)
    lines = {" ".join(part) for at in cuts for part in (words[:at], words[at:]) if part}
    return {line: await _whole(exchanges.speech(line, balancer.next())) for line in lines}


async def _cloned_speech(
    balancer: Balancer, random: random.Random
) -> list[tuple[str, Exchange, Check]]:
    """The references fix how many tokens there are. A third sentence is not streamed."""
    cases = reference.cases("cosyvoice2")
    sample = (reference.FOLDER / "cosyvoice2" / cases["voice"]["file"]).read_bytes()
    voice = await exchanges.enrol(sample, cases["voice"]["transcript"], balancer.next())

    def said(name: str, lines: int) -> tuple[str, Exchange, Check]:
        case = cases["lm"][name]
        tokens = sum(token != case["stop_token"] for token in case["greedy_tokens"])
        fields = {
            "model": "cosyvoice2",
            "voice": voice,
            "extra_body": {"seed": random.getrandbits(31)},
        }
        exchange = partial(exchanges.speech, " ".join([case["text"]] * lines), **fields)
        size = lines * tokens * _PCM_BYTES_PER_TOKEN
        return "cloned speech", exchange, lambda sound: len(sound) == size

    return [said("zero_shot", lines=1), said("cross_lingual", lines=3)]


def _is(text: str) -> Check:
    return lambda answer: answer == text.encode()


def _has_rows(family: str, case: Case, answer: bytes) -> bool:
    rows, expected = safetensors.numpy.load(answer)["embeddings"], reference.expected(family)
    due, allowed = expected[case["embeddings"]], reference.cases(family)["tolerance"]
    return rows.shape == due.shape and np.allclose(rows, due, 0, allowed["float32_max_abs"])


def _clip(family: str, case: Case) -> bytes:
    samples = reference.samples(family, case.get("audio") or case["audios"][0])
    return _wav((samples * 2**15).astype("<i2").tobytes(), SAMPLE_RATE)


async def _whole(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


def _wav(sound: bytes, rate: int = PCM_BYTES_PER_SECOND // 2) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(sound)
    return file.getvalue()
