"""Piper through the fleet: the time to first audio, and throughput against Piper in process."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from piper import PiperVoice

from benchmarks import table
from tests.support.processes import Fleet, serve
from tests.support.sentences import VARIED
from voxfleet_services.families.piper.library import VoiceLibrary
from voxfleet_services.provisioning.sources import locate
from voxfleet_shared.config import ModelConfig, Settings

SOURCE = "rhasspy/piper-voices"
GROWTH_TARGET = 1.25
"""No growth, give or take the noise."""
SHARE_TARGET = 0.25
THROUGHPUT_TARGET = 0.9

_MAX_CHARACTERS = 100_000


def _times(fleet: Fleet, text: str, to_the_end: bool = True) -> tuple[float, float]:
    """To the first bytes of sound, and to the last."""
    body = {"model": "voice", "voice": "alloy", "input": text, "response_format": "pcm"}
    started = time.perf_counter()
    with fleet.http.stream("POST", "/v1/audio/speech", json=body) as response:
        parts = response.raise_for_status().iter_bytes()
        next(parts)
        first = time.perf_counter() - started
        for _ in parts if to_the_end else ():
            pass
    whole = time.perf_counter() - started
    time.sleep(0 if to_the_end else 1.5)  # Text chunks that had been started run to their end.
    return first, whole


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run() -> bool:
    library = VoiceLibrary(locate(ModelConfig(source=[SOURCE]), Settings().cache_dir).checkpoint)
    peer = PiperVoice.load(library.fetch(library.default))
    paragraphs = [" ".join(VARIED[at : at + 5]) for at in range(0, len(VARIED), 5)]
    filler = " ".join(paragraphs * 100)
    rounds = []
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), {"models": {"voice": {"source": SOURCE}}}) as fleet,
    ):
        for text in [paragraphs[0], *paragraphs * 2]:
            first, whole = _times(fleet, text)
            direct = _timed(
                lambda text=text: [each.audio_int16_bytes for each in peer.synthesize(text)]
            )
            time.sleep(0.3)  # The peer's threads spin for a while.
            longest, _ = _times(fleet, f"{text} {filler}"[:_MAX_CHARACTERS], to_the_end=False)
            rounds.append((first, whole, direct, longest))
    first, whole, direct, longest = map(statistics.fmean, zip(*rounds[1:], strict=True))
    characters = statistics.fmean(map(len, paragraphs))
    table.heading(f"Piper, {library.default}", "Ours")
    met = [
        table.row(
            "Seconds to first audio: 100,000 characters against five sentences",
            longest,
            first,
            most=GROWTH_TARGET,
        ),
        table.row(
            "Seconds for five sentences: first audio against last", first, whole, most=SHARE_TARGET
        ),
        table.row(
            "Characters a second, against Piper called directly",
            characters / whole,
            characters / direct,
            THROUGHPUT_TARGET,
        ),
    ]
    return all(met)
