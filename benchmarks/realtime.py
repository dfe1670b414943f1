"""Live calls: the delay before an answer starts, and whether it then plays without a gap."""

import asyncio
import contextlib
import io
import itertools
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import table
from tests.support import corpus
from tests.support.encoding import encode_whole
from tests.support.processes import Fleet, serve
from tests.support.realtime import Caller, call, in_format, on_the_wire
from tests.support.sentences import QUESTIONS
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples, resample
from voxfleet_gateway.audio.wire import WireFormat
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.messages import SAMPLE_RATE

SEQUENCE_TARGET = 0.5
LOAD_TARGET = 1.5

_PAUSE_S = 0.5
_TOKENS = 40
_AUDIBLE = 0.02
_TURNS_PER_CALL = 3
_CALLS_AT_ONCE = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_CALL_NUMBERS = itertools.count()


@dataclass(frozen=True)
class Turn:
    delay_s: float
    """From the end of speech to the first audio."""
    gap_s: float
    """How long a player that starts at once, with no buffer, would then run dry."""
    plays_until: float
    stages_ms: dict[str, int]


def run(model: str, chat_model: str) -> bool:
    corpus.require()
    sources = {"asr": model, "chat": chat_model, "voice": "rhasspy/piper-voices"}
    models = {name: {"source": source, "device": "cpu"} for name, source in sources.items()}
    config = {"models": models, "bus": {"cache_mb": 0}}
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), config) as fleet:
        questions = [_spoken(fleet, text) for text in QUESTIONS]
        rounds = [_round(fleet, question) for question in [questions[-1], *questions]]
        idle, sequential, loaded = zip(*rounds[1:], strict=True)
        table.heading(f"Live calls: {model}, {chat_model} and Piper", "Ours")
        met = [
            table.row(
                "Seconds to first audio, against three requests in sequence",
                _median_delay(idle),
                statistics.median(sequential),
                most=SEQUENCE_TARGET,
            ),
            table.row(
                "The same beside a long transcription, against idle",
                _median_delay(loaded),
                _median_delay(idle),
                most=LOAD_TARGET,
            ),
        ]
        print()
        met += [_report("Idle", idle), _report("Beside a transcription", loaded)]
        print(f"{_most_calls(fleet, questions)} calls at once play without a gap.")
    return all(met)


def _most_calls(fleet: Fleet, questions: list[Samples]) -> int:
    def is_smooth(count: int) -> bool:
        return _report(f"{count} at 8 kHz", asyncio.run(_many_calls(fleet, questions, count)))

    return max(itertools.takewhile(is_smooth, _CALLS_AT_ONCE), default=0)


def _round(fleet: Fleet, question: Samples) -> tuple[Turn, float, Turn]:
    """The requests in sequence find their prompt in the engine's cache. The calls never do."""
    instructions = _instructions()
    idle = asyncio.run(_lone_turn(fleet, question, instructions))
    sequential = _in_sequence(fleet, question, instructions)
    with _transcribing(fleet):
        return idle, sequential, asyncio.run(_lone_turn(fleet, question, _instructions()))


def _instructions() -> str:
    return f"Call {next(_CALL_NUMBERS)}. You are a helpful assistant who answers in detail."


def _spoken(fleet: Fleet, text: str) -> Samples:
    """It ends where its sound does."""
    samples = np.frombuffer(fleet.speak(text).content, np.int16).astype(np.float32) / 2**16
    return samples[: np.flatnonzero(abs(samples) > _AUDIBLE)[-1]]


def _in_sequence(fleet: Fleet, question: Samples, instructions: str) -> float:
    file = io.BytesIO()
    encode_whole(AudioFormat.WAV, [question], file)
    started = time.monotonic()
    text = fleet.transcribe(("question.wav", file.getvalue()), language="en").text
    system = {"role": "system", "content": instructions}
    reply = fleet.chat("chat", system, text, max_tokens=_TOKENS)
    fleet.speak(reply.choices[0].message.content)
    return _PAUSE_S + time.monotonic() - started


@contextlib.contextmanager
def _transcribing(fleet: Fleet) -> Iterator[None]:
    [row] = corpus.rows("long")
    stop = threading.Event()

    def keep_busy() -> None:
        while not stop.is_set():
            with fleet.transcribe(row["audio"], stream=True) as events:
                any(stop.is_set() for _ in events)

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        while fleet.tasks("running"):
            time.sleep(0.1)
        time.sleep(2)  # Windows that had been started run to their end.


async def _lone_turn(fleet: Fleet, question: Samples, instructions: str) -> Turn:
    async with call(fleet.url, model="chat") as caller:
        await _set_up(caller, instructions, WireFormat.PCM)
        return await _turn(caller, question, WireFormat.PCM)


async def _many_calls(fleet: Fleet, questions: list[Samples], count: int) -> list[Turn]:
    """Each caller plays the answer before asking again. They start spread over one turn."""

    async def converse(number: int) -> list[Turn]:
        await asyncio.sleep(number * 12 / count)
        turns = []
        async with call(fleet.url, model="chat") as caller:
            await _set_up(caller, _instructions(), WireFormat.PCMU)
            for at in range(number * _TURNS_PER_CALL, (number + 1) * _TURNS_PER_CALL):
                turns.append(await _turn(caller, questions[at % len(questions)], WireFormat.PCMU))
                await asyncio.sleep(turns[-1].plays_until - time.monotonic())
        return turns

    return [*itertools.chain(*await asyncio.gather(*map(converse, range(count))))]


async def _set_up(caller: Caller, instructions: str, format: WireFormat) -> None:
    audio = in_format(format)
    audio["input"]["transcription"] = {"model": "asr", "language": "en"}
    audio["input"]["turn_detection"] = {
        "type": "server_vad",
        "silence_duration_ms": round(_PAUSE_S * 1000),
    }
    caller.bytes_per_second = format.rate * format.sample_bytes
    await caller.update(
        instructions=instructions, audio=audio, max_output_tokens=_TOKENS, temperature=0
    )


async def _turn(caller: Caller, question: Samples, format: WireFormat) -> Turn:
    speech = np.pad(resample(question, OUTPUT_RATE, SAMPLE_RATE), (SAMPLE_RATE // 2, 0))
    sound = on_the_wire(np.pad(speech, (0, 2 * SAMPLE_RATE)), format)
    spoken_at = time.monotonic() + len(speech) / SAMPLE_RATE
    await caller.play(sound, live=True)
    response = await caller.response()
    sounds = list(caller.sounds(response))
    plays_until, gap_s = sounds[0][0], 0.0
    for at, data in sounds:
        gap_s += max(0, at - plays_until)
        plays_until = max(at, plays_until) + len(data) / caller.bytes_per_second
    return Turn(sounds[0][0] - spoken_at, gap_s, plays_until, response["latency_ms"])


def _median_delay(turns: Iterable[Turn]) -> float:
    return statistics.median(turn.delay_s for turn in turns)


def _report(name: str, turns: Sequence[Turn]) -> bool:
    """Whether none has a gap."""
    gaps = [turn.gap_s for turn in turns if turn.gap_s]
    stages = ", ".join(
        f"{stage} {statistics.median(turn.stages_ms[stage] for turn in turns):.0f}"
        for stage in turns[0].stages_ms
    )
    print(
        f"{name}: {len(gaps)} of {len(turns)} answers have a gap ({sum(gaps):.2f} s in all); "
        f"first audio after {_median_delay(turns):.2f} s (ms by the server: {stages})",
        flush=True,
    )
    return not gaps
