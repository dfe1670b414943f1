"""Diarization through HTTP: its error rate, naming remembered readers, and its cost in time.

The defaults were chosen on the first folder of recordings, so the second is the fairer test.
"""

import contextlib
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import table
from tests.support import corpus
from tests.support.audio import RATE, decode, encode
from tests.support.campplus import default_speaker_model, fallback_speaker_model
from tests.support.channels import over_the_phone
from tests.support.diarization import (
    Turn,
    dialogue,
    diarization_error_rate,
    speaker_count,
)
from tests.support.processes import Gateway, serve
from voxfleet_shared.config_loading import load_settings

Sample = tuple[bytes, Sequence[Turn]]

CAMPPLUS, RESEMBLYZER = "CAM++", "Resemblyzer"
_ACCURACY_HEADER = """\
| Set | Folder | DER, % | Target | Full DER, % | Right number of speakers | |
|---|---|---|---|---|---|---|"""
_NAMING_HEADER = """\
| Enrolled from | Audio | Own clips named | Named wrongly | Strangers' clips named | |
|---|---|---|---|---|---|"""
_COUNTED_S = 2
"""Someone who speaks for less is not counted, in the reference or in the result."""
_LEAST_COUNTED, _LEAST_NAMED, _MOST_STRANGERS = 0.8, 0.95, 0.01
_SHORT_S, _LONG_S = 60, 600
_AS_RECORDED = "as recorded"
_CHANNELS: dict[str, Callable[[np.ndarray], bytes]] = {
    _AS_RECORDED: encode,
    "8 kHz": lambda it: encode(it, output_rate=8000),
    "300 to 3,400 Hz, µ-law": lambda it: encode(
        over_the_phone(it), codec="pcm_mulaw", output_rate=8000
    ),
}
"""Fewer people are named through a poor channel, but no more strangers may be."""


@dataclass(frozen=True)
class Case:
    name: str
    samples: Callable[[Path], Iterator[Sample]]
    most_error: float = 2
    streamed: bool = False


def given(folder: Path, made: str) -> Iterator[Sample]:
    rows = (row for row in corpus.rows("speakers", folder) if row["made"] == made)
    return ((row["audio"].read_bytes(), row["turns"]) for row in rows)


def readers(
    folder: Path, *sizes: int, seed: int, rate: int = RATE, pause_s: float = 0.5, least_s: float = 0
) -> Iterator[Sample]:
    """Dialogues of so many readers each, whose clips are shuffled anew until there is enough."""
    rows, chance = corpus.rows("short", folder), random.Random(seed)
    everyone = sorted({row["speaker"] for row in rows})
    chance.shuffle(everyone)
    for size in sizes:
        chosen, everyone = everyone[:size], everyone[size:]
        own = [row for row in rows if row["speaker"] in chosen]
        rounds = 1 + int(least_s / sum(row["seconds"] for row in own))
        order = [row for _ in range(rounds) for row in chance.sample(own, len(own))]
        clips = ((row["speaker"], decode(row["audio"].read_bytes())) for row in order)
        samples, turns = dialogue(clips, pause_s)
        yield encode(samples, output_rate=rate), turns


def one_reader(folder: Path) -> Iterator[Sample]:
    for each in corpus.rows("long", folder):
        yield (
            each["audio"].read_bytes(),
            [{"start": 0, "end": each["seconds"], "speaker": "reader"}],
        )


DIALOGUES = (
    Case("joined", lambda it: given(it, "joined")),
    Case("recorded", lambda it: given(it, "recorded"), 10),
)
OTHER_CASES = (
    Case("2, 4 and 6 readers", lambda it: readers(it, 2, 4, 6, seed=0)),
    Case("3, 4 and 5, 0.1 s apart", lambda it: readers(it, 3, 4, 5, seed=1, pause_s=0.1), 3),
    Case("2, 4 and 6 at 8 kHz", lambda it: readers(it, 2, 4, 6, seed=2, rate=8000), 10),
    Case("12 readers, streamed", lambda it: readers(it, 12, seed=3), 10, streamed=True),
    Case("1 reader, a chapter", one_reader),
)


def run_accuracy(whisper: str, embedder: str) -> bool:
    """Resemblyzer is the fallback, so a target that it misses fails nothing."""
    corpus.require(*corpus.FOLDERS)
    with _fleet(whisper, embedder) as fleet:
        print(f"\nSpeakers, with {embedder} and segmentation-3.0\n\n{_ACCURACY_HEADER}")
        results = [_measure(fleet, it, folder) for it in DIALOGUES for folder in corpus.FOLDERS]
        counts = [each for _, right in results for each in right]
        met = [is_met for is_met, _ in results] + [statistics.mean(counts) >= _LEAST_COUNTED]
        share = f"{sum(counts)} of {len(counts)}, {table.verdict(met[-1])}"
        print(f"\nRight number of speakers: {share}\n\n{_NAMING_HEADER}")
        met += [
            _measure_naming(fleet, *folders, channel)
            for channel in _CHANNELS
            for folders in (corpus.FOLDERS, corpus.FOLDERS[::-1])
        ]
        print(f"\n{_ACCURACY_HEADER}")
        met += [_measure(fleet, each, corpus.FOLDERS[1])[0] for each in OTHER_CASES]
    return all(met) or embedder == RESEMBLYZER


def run_speed(whisper: str, rounds: int = 3) -> bool:
    corpus.require()
    samples = decode(next(readers(corpus.FOLDER, 12, seed=0))[0])
    met = [_measure_speed(whisper, each, samples, rounds) for each in (CAMPPLUS, RESEMBLYZER)]
    return all(met)


@contextlib.contextmanager
def _fleet(whisper: str, embedder: str, **settings: Any) -> Iterator[Gateway]:
    """The default profile's recognisers: Parakeet, and Whisper for what it cannot transcribe."""
    models = {
        "parakeet": {"source": load_settings(profile="cpu").models["parakeet"].source},
        "whisper": {"source": whisper},
        "speaker": fallback_speaker_model() if embedder == RESEMBLYZER else default_speaker_model(),
    }
    config = {"models": models, **settings}
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), config, seconds=600) as fleet:
        yield fleet


def _measure_speed(whisper: str, embedder: str, samples: np.ndarray, rounds: int) -> bool:
    with _fleet(whisper, embedder, bus={"cache_mb": 0}) as fleet:
        _seconds(fleet, encode(samples[: 10 * RATE]), diarize=True)  # Warm-up.
        short, long = (
            _median_seconds(fleet, encode(np.resize(samples, seconds * RATE)), rounds)
            for seconds in (_SHORT_S, _LONG_S)
        )
    table.heading(f"Diarization, with Parakeet, {embedder} and segmentation-3.0", "Seconds")
    met = [
        table.row(f"{_SHORT_S} s, against no diarization", *short, most=1.5),
        table.row(f"{_LONG_S} s, against no diarization", *long, most=1.5),
        table.row(
            f"{_LONG_S} s, against {_SHORT_S} s", long[0], short[0], most=1.1 * _LONG_S / _SHORT_S
        ),
    ]
    return all(met)


def _measure(gateway: Gateway, case: Case, folder: Path) -> tuple[bool, list[bool]]:
    """Whether the DER meets its target, and for each recording whether the count is right."""
    results = [
        (turns, _turns_in(gateway, file, case.streamed)) for file, turns in case.samples(folder)
    ]
    error, full = diarization_error_rate(results), diarization_error_rate(results, full=True)
    right = [speaker_count(a, _COUNTED_S) == speaker_count(b, _COUNTED_S) for a, b in results]
    met = error <= case.most_error
    figures = f"{error:.1f} | {case.most_error} | {full:.1f} | {sum(right)} of {len(right)}"
    print(f"| {case.name} | {folder.name} | {figures} | {table.verdict(met)} |", flush=True)
    return met, right


def _measure_naming(gateway: Gateway, folder: Path, other: Path, channel: str) -> bool:
    """Enrol each reader in `folder` from their longest clip. Those in `other` are strangers."""
    rows = sorted(corpus.rows("short", folder), key=lambda each: each["seconds"])
    longest = {each["speaker"]: each for each in rows}

    def read(clip: dict[str, Any]) -> bytes:
        return _CHANNELS[channel](decode(clip["audio"].read_bytes()))

    def enrol(clip: dict[str, Any]) -> str:
        form = {"data": {"name": clip["speaker"]}, "files": {"file": read(clip)}}
        return str(gateway.http.post("/v1/speakers", **form).raise_for_status().json()["id"])

    def names_in(clip: dict[str, Any]) -> set[str]:
        turns = _turns_in(gateway, read(clip), identify=True)
        return longest.keys() & {turn["speaker"] for turn in turns}

    enrolled = [*map(enrol, longest.values())]
    own = [(it["speaker"], names_in(it)) for it in rows if it is not longest[it["speaker"]]]
    strangers = [bool(names_in(each)) for each in corpus.rows("short", other)]
    for speaker in enrolled:
        gateway.http.delete(f"/v1/speakers/{speaker}").raise_for_status()
    named = sum(names == {reader} for reader, names in own)
    wrong = sum(bool(names - {reader}) for reader, names in own)
    is_enough = named >= _LEAST_NAMED * len(own) or channel != _AS_RECORDED
    met = is_enough and statistics.mean(strangers) < _MOST_STRANGERS
    figures = f"{named} of {len(own)} | {wrong} | {sum(strangers)} of {len(strangers)}"
    print(f"| {folder.name} | {channel} | {figures} | {table.verdict(met)} |", flush=True)
    return met


def _turns_in(gateway: Gateway, file: bytes, streamed: bool = False, **fields: Any) -> list[Turn]:
    reply = gateway.transcribe(
        file, response_format="diarized_json", stream=streamed, timeout=3600, extra_body=fields
    )
    events = reply if streamed else reply.segments
    return [each.model_dump() for each in events if each.type == "transcript.text.segment"]


def _median_seconds(gateway: Gateway, file: bytes, rounds: int) -> tuple[float, float]:
    """With diarization and without. They take turns, so that a slow spell falls on both."""
    times = [[_seconds(gateway, file, each) for each in (True, False)] for _ in range(rounds)]
    diarized, plain = map(statistics.median, zip(*times, strict=True))
    return diarized, plain


def _seconds(gateway: Gateway, file: bytes, diarize: bool) -> float:
    started = time.perf_counter()
    gateway.transcribe(file, response_format="srt", timeout=3600, extra_body={"diarize": diarize})
    return time.perf_counter() - started
