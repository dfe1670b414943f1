"""Piper through the fleet: the time to first audio, and throughput against Piper in process."""

import statistics
import tempfile
from pathlib import Path

from piper import PiperVoice

from benchmarks import table
from benchmarks.speech.measuring import PARAGRAPHS, listen, memory_row, timed
from tests.support.processes import serve
from voxfleet_services.families.piper.library import VoiceLibrary
from voxfleet_services.provisioning.sources import locate
from voxfleet_shared.config import ModelConfig, Settings

SOURCE = "rhasspy/piper-voices"
GROWTH_TARGET = 1.25
"""No growth, give or take the noise."""
SHARE_TARGET = 0.25
THROUGHPUT_TARGET = 0.9

_MAX_CHARACTERS = 100_000


def run() -> bool:
    library = VoiceLibrary(locate(ModelConfig(source=[SOURCE]), Settings().cache_dir).checkpoint)
    peer = PiperVoice.load(library.fetch(library.default))
    filler = " ".join(PARAGRAPHS * 100)

    def call_directly(text: str) -> list[bytes]:
        return [each.audio_int16_bytes for each in peer.synthesize(text)]

    rounds = []
    table.heading(f"Piper, {library.default}", "Ours")
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), {"models": {"voice": {"source": SOURCE}}}) as fleet,
    ):
        keeps_level = memory_row(fleet)
        for text in [PARAGRAPHS[0], *PARAGRAPHS * 2]:
            ours, direct = listen(fleet, text), timed(call_directly, text)
            long = listen(fleet, f"{text} {filler}"[:_MAX_CHARACTERS], to_the_end=False)
            rounds.append((ours.first_s, ours.last_s, direct, long.first_s))
    first, whole, direct, longest = map(statistics.fmean, zip(*rounds[1:], strict=True))
    characters = statistics.fmean(map(len, PARAGRAPHS))
    met = [
        keeps_level,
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
