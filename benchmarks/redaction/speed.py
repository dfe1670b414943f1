"""Redaction's processor time must be linear in length, however dense the text is with items."""

import time

from benchmarks import table
from tests.support.redaction import passage, redact
from voxfleet_shared.formats import RedactionKind

_WORDS, _SCALE, _MAX_RATIO = 10_000, 8, 1.5
_TEXTS = {
    "Prose": " We met at the station in 1999, and took two of the trains that go north from there.",
    "Only digits": " four one 55 five oh",
    "Only addresses": " ann dot lee at example dot com",
    "An address with no end": " a dot b at c",
    "One word a passage": " seven",
    "Chinese": "我的电话是幺三八零零一三八零零零，谢谢。",
}


def run() -> bool:
    table.heading(f"Redaction of {_SCALE * _WORDS:,} words, against {_WORDS:,}", "µs a word")
    met = []
    for name, text in _TEXTS.items():
        _, short, long = (_per_word(text, it) for it in (100, _WORDS, _SCALE * _WORDS))
        met.append(table.row(name, long, short, most=_MAX_RATIO))
    return all(met)


def _per_word(text: str, words: int) -> float:
    turns = [passage(text, "en" if text.isascii() else "zh", speaker) for speaker in "AB"]
    passages = turns * (words // (2 * len(turns[0].words)))
    started = time.process_time()
    redact(passages, RedactionKind)
    return 1e6 * (time.process_time() - started) / sum(len(it.words) for it in passages)
