"""A contestant transcribes some recordings, and gives their texts and the seconds that it took."""

import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.transcription.cases import Case
from tests.support.peer import FasterWhisper
from tests.support.processes import Gateway
from voxfleet_services.cores import usable_cores

Contestant = Callable[[Sequence[Path]], tuple[list[str], float]]


def through_http(server: Gateway, model: str, case: Case) -> Contestant:
    def text_of(path: Path) -> str:
        return server.transcribe(path, model, temperature=0, **case.options).text

    def contestant(paths: Sequence[Path]) -> tuple[list[str], float]:
        with ThreadPoolExecutor(case.at_once) as pool:
            started = time.perf_counter()
            return list(pool.map(text_of, paths)), time.perf_counter() - started

    return contestant


def faster_whisper_settings(peer: FasterWhisper, case: Case) -> dict[str, Contestant]:
    """Those that might be its best."""
    plain = {"without_timestamps": True}
    settings = {"timestamps": {}, "no timestamps": plain}
    if case.at_once > 1:
        settings["a worker a core"] = plain | {"workers": min(usable_cores(), case.at_once)}
    if case.recordings == "long":
        settings["VAD, no context"] = plain | {
            "vad_filter": True,
            "condition_on_previous_text": False,
        }
        settings["batched"] = plain | {"batch_size": 8}
    return {
        name: functools.partial(peer.transcribe_all, **case.options, **options)
        for name, options in settings.items()
    }
