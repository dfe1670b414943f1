"""The default model and the Whispers beside it, against their targets, on both speech folders."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import yaml

from benchmarks.memory import workers_memory_mb
from benchmarks.table import heading, limit_heading, limit_row, row
from benchmarks.transcription import uncached, uncached_fleet
from benchmarks.transcription.comparison import (
    FASTER_WHISPER,
    HEADER,
    Case,
    Outcome,
    System,
    Target,
    compare,
    faster_whisper_settings,
    take_turns,
    through_http,
)
from benchmarks.transcription.onnx_peer import onnx_asr, onnx_asr_settings
from tests.support import corpus
from tests.support.audio import RATE, decode, upload
from tests.support.peer import faster_whisper
from tests.support.processes import Fleet

_DEFAULT, _BASE = "whisper-1", "whisper-base"
_PARAKEET_SOURCE = "nvidia/parakeet-tdt-0.6b-v3"
_BASE_SOURCE, _TURBO_SOURCE = "openai/whisper-base", "openai/whisper-large-v3-turbo"
_ONNX_ASR = "onnx-asr"

_ONNX_ASR_TARGET = Target(1.25)
"""The aim is 2."""
_TURBO_CLIPS = 3
"""From each folder. faster-whisper takes about 15 s for each."""
_TURBO_MAX_MB = 2500
_TURBO_MEMORY_S = 60
"""Enough for full windows, and for both workers to be busy at once."""
_EUROPEAN = {"de", "es", "fr", "it", "pt", "ru"}


@dataclass(frozen=True)
class _Run:
    fleet: Fleet
    clips: int | None
    every_setting: bool

    def tried(self, settings: dict[str, System]) -> dict[str, System]:
        """A peer's first setting is its fastest on two cores. The others add several minutes."""
        return settings if self.every_setting else dict([next(iter(settings.items()))])

    def in_each_folder(self, case: Case) -> list[Case]:
        clips = self.clips or case.clips
        return [
            replace(case, name=f"{case.name}, {folder.name}", folder=folder, clips=clips)
            for folder in corpus.FOLDERS
        ]

    def compare(
        self,
        case: Case,
        peers: Mapping[str, Callable[[Case], Mapping[str, System]]],
        model: str = _DEFAULT,
    ) -> bool:
        """`peers` gives each one's settings for a case."""
        resolved = getattr(self.fleet.sdk.models.retrieve(model), "alias_of", None) or model
        print(f"\n{resolved}\n\n{HEADER}")
        met = []
        for each in self.in_each_folder(case):
            settings = {peer: settings_for(each) for peer, settings_for in peers.items()}
            met += map(_report, compare(each, through_http(self.fleet, model, each), settings))
        return all(met)


def run(sections: Sequence[str], clips: int | None, every_setting: bool) -> bool:
    """`clips` replaces the number of recordings that each case takes from each folder."""
    corpus.require(*corpus.FOLDERS)
    profile = yaml.safe_load((files("voxfleet_shared") / "profiles" / "cpu.yaml").read_bytes())
    models = profile["models"].items()
    recognisers = {name: it for name, it in models if it["family"] in ("parakeet", "whisper")}
    with uncached(profile | {"models": recognisers}) as fleet:
        met = [SECTIONS[name](_Run(fleet, clips, every_setting)) for name in sections]
    return all(met)


def _report(outcome: Outcome) -> bool:
    print(outcome.row(), flush=True)
    return outcome.met


def _short(run: _Run) -> bool:
    base = f"{FASTER_WHISPER}, whisper-base"
    case = Case("Short clips", "short", {base: Target(2, 0, 0.5), _ONNX_ASR: _ONNX_ASR_TARGET})
    with faster_whisper(_BASE_SOURCE) as whisper, onnx_asr(_PARAKEET_SOURCE) as onnx:
        peers = {
            base: lambda it: run.tried(faster_whisper_settings(whisper, it)),
            _ONNX_ASR: lambda it: run.tried(onnx_asr_settings(onnx, it)),
        }
        return run.compare(case, peers)


def _against_onnx_asr(run: _Run, name: str, recordings: str, concurrency: int = 1) -> bool:
    case = Case(name, recordings, {_ONNX_ASR: _ONNX_ASR_TARGET}, concurrency=concurrency)
    with onnx_asr(_PARAKEET_SOURCE) as peer:
        return run.compare(case, {_ONNX_ASR: lambda it: run.tried(onnx_asr_settings(peer, it))})


def _whisper_long(run: _Run) -> bool:
    case = Case("A long recording", "long", {FASTER_WHISPER: Target(1.75, 0.5)})
    with faster_whisper(_BASE_SOURCE) as peer:
        # Every setting, because its fastest ones are not its most accurate.
        peers = {FASTER_WHISPER: functools.partial(faster_whisper_settings, peer)}
        return run.compare(case, peers, _BASE)


def _turbo(run: _Run) -> bool:
    """The default model and our turbo share the turns of faster-whisper's, which are slow."""
    targets, met = {_DEFAULT: Target(25, 0.5), "our turbo": Target(0)}, []
    with faster_whisper(_TURBO_SOURCE) as peer, uncached_fleet(_TURBO_SOURCE) as turbo:
        print(f"\nAgainst {_TURBO_SOURCE}\n\n{HEADER}")
        for case in run.in_each_folder(Case("Short clips", "short", {}, clips=_TURBO_CLIPS)):
            systems = {
                _DEFAULT: through_http(run.fleet, _DEFAULT, case),
                "our turbo": through_http(turbo, "asr", case),
                **run.tried(faster_whisper_settings(peer, case)),
            }
            tallies = take_turns(case, systems)
            theirs = {name: it for name, it in tallies.items() if name not in targets}
            for name, target in targets.items():
                own = replace(case, name=f"{case.name}, {name}", targets={FASTER_WHISPER: target})
                met.append(_report(Outcome.of(own, tallies[name], FASTER_WHISPER, theirs)))
        speech = decode(corpus.rows("long")[0]["audio"].read_bytes())[: _TURBO_MEMORY_S * RATE]
        turbo.transcribe(upload(speech), "asr")
        pss, rss = workers_memory_mb(turbo)  # Their arenas never shrink, so this is the peak.
        heading(f"{_TURBO_SOURCE}, after {_TURBO_MEMORY_S} s of speech (RSS {rss:.0f} MB)", "MB")
        met.append(row("Its workers' PSS, against the limit", pss, _TURBO_MAX_MB, most=1))
    return all(met)


def _keywords(run: _Run) -> bool:
    case = Case("Keywords", "keywords", {}, folder=corpus.FOLDERS[-1], clips=run.clips)
    rows = case.rows()
    lists = {each["audio"]: each["keywords"] for each in rows}
    systems = {
        "with": through_http(run.fleet, _DEFAULT, case, lambda it: {"keywords": lists.get(it, [])}),
        "without": through_http(run.fleet, _DEFAULT, case),
    }
    boosted, plain = take_turns(case, systems).values()
    references, keywords = [each["text"] for each in rows], [*lists.values()]
    listed, others = corpus.keyword_error_rates(references, boosted.texts, keywords)
    plain_listed, plain_others = corpus.keyword_error_rates(references, plain.texts, keywords)
    times = f"{boosted.seconds:.1f} s with them, {plain.seconds:.1f} s without"
    limit_heading(f"Keywords, on {len(rows)} clips: {times}", "WER", "Without keywords")
    met = [
        limit_row("Listed words", listed, plain_listed, plain_listed * 2 / 3),
        limit_row("Other words", others, plain_others, plain_others + 0.3),
    ]
    return all(met)


def _multilingual(run: _Run) -> bool:
    limit_heading("Other languages, detected", "CER", _BASE)
    met = []
    for case in run.in_each_folder(Case("", "multilingual", {}, language=None)):
        systems = {model: through_http(run.fleet, model, case) for model in (_DEFAULT, _BASE)}
        rows, tallies = case.rows(), take_turns(case, systems).values()
        spoken, folder = {each["language"] for each in rows}, case.folder.name
        for code in sorted(spoken):
            ours, base = (_errors_in({code}, rows, each.texts) for each in tallies)
            met.append(limit_row(f"{folder}, {code}", ours, base, base + 2))
        if spoken & _EUROPEAN:
            ours, base = (_errors_in(_EUROPEAN, rows, each.texts) for each in tallies)
            met.append(limit_row(f"{folder}, all European", ours, base, base / 2))
    return all(met)


def _errors_in(languages: set[str], rows: Sequence[dict[str, Any]], texts: Sequence[str]) -> float:
    pairs = [
        (it["text"], text)
        for it, text in zip(rows, texts, strict=True)
        if it["language"] in languages
    ]
    return corpus.character_error_rate(*zip(*pairs, strict=True))


SECTIONS: Mapping[str, Callable[[_Run], bool]] = {
    "asr short": _short,
    "asr eight": lambda run: _against_onnx_asr(run, "Eight at once", "short", concurrency=8),
    "asr long": lambda run: _against_onnx_asr(run, "A long recording", "long"),
    "asr keywords": _keywords,
    "asr multilingual": _multilingual,
    "asr turbo": _turbo,
    "asr whisper-base": _whisper_long,
}
