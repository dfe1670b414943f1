"""Redaction of text that others wrote: python -m benchmarks.redaction.text NEMO PRESIDIO

The arguments are checkouts of NVIDIA/NeMo-text-processing and microsoft/presidio-research.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.support import corpus
from tests.support.redaction import LABEL, passage, redact
from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import Word

_NEMO_KINDS = {"telephone": "phone", "electronic": "email", "cardinal": "number"}
_PRESIDIO_KINDS = {"CREDIT_CARD": "card", "PHONE_NUMBER": "phone", "EMAIL_ADDRESS": "email"}
_MIN_PHONE_DIGITS = 7
_OTHER_NUMBERS = ("date", "time", "money", "measure")


@dataclass(frozen=True)
class Case:
    kind: str
    language: str
    text: str
    start: int
    end: int
    """The item's characters."""

    def left(self) -> str:
        """The letters and digits of the item that show."""
        words = _shown(self.text, [self.kind], self.language)
        own = (
            self.text[int(max(it.start, self.start)) : int(min(it.end, self.end))] for it in words
        )
        return "".join(filter(str.isalnum, "".join(own)))


def _shown(text: str, kinds: Collection[str], language: str) -> list[Word]:
    [masked] = redact([passage(text, language)], kinds)
    return [it for it in masked.words if not LABEL.search(it.text)]


def nemo_cases(checkout: Path, is_inverse: bool) -> Iterator[Case]:
    """The spoken forms. Those for inverse normalisation were used to develop the rules."""
    folder = f"data_{'inverse_' * is_inverse}text_normalization"
    for name, kind in _NEMO_KINDS.items():
        for path in sorted(checkout.glob(f"tests/*/??/{folder}/test_cases_{name}.txt")):
            language = path.parents[1].name
            for line in path.read_text("utf-8").splitlines():
                forms = sorted(line.split("~")[:2], key=lambda it: bool(re.search(r"[\d@]", it)))
                if len(forms) == 2 and _has_item(kind, written := forms[1]):
                    spoken = " ".join(forms[0].split())
                    yield Case(kind, language, spoken, *_spelt_part(kind, spoken, written))


def nemo_other_numbers(checkout: Path) -> Iterator[dict]:
    """English dates, times, prices and measures, in both forms."""
    for name in _OTHER_NUMBERS:
        for path in checkout.glob(f"tests/*/en/data_text_normalization/test_cases_{name}.txt"):
            forms = re.split(r"[~\n]", path.read_text("utf-8"))
            yield from ({"text": it, "language": "en"} for it in forms if it.strip())


def _has_item(kind: str, written: str) -> bool:
    """The files also hold URLs, IP addresses, short codes and negative numbers."""
    digits = len(re.findall(r"\d", written))
    if kind == "number":
        return digits > 0 and "-" not in written
    if kind == "phone":
        return digits >= _MIN_PHONE_DIGITS and not re.search(r"\d+(\.\d+){3}", written)
    return "@" in written.strip()[1:]


def _spelt_part(kind: str, spoken: str, written: str) -> tuple[int, int]:
    """All but the text around the item, which is the same in both forms."""
    parts = re.split(r"\S*@\S*" if kind == "email" else r"[+(]*\d", written)
    before, after = parts[0].strip(), parts[-1].strip()
    start = len(before) if spoken.lower().startswith(before.lower()) else 0
    if re.match(r"\(?\+", written[start:].strip()):  # The word for it hides nothing.
        start += len(re.match(r"\s*\S*", spoken[start:])[0])
    return start, len(spoken) - (len(after) if spoken.lower().endswith(after.lower()) else 0)


def presidio_cases(checkout: Path) -> Iterator[Case]:
    for row in _presidio_rows(checkout):
        for span in row["spans"]:
            if kind := _PRESIDIO_KINDS.get(span["entity_type"]):
                yield Case(kind, "en", row["text"], span["start_position"], span["end_position"])


def _presidio_rows(checkout: Path) -> Iterator[dict]:
    for row in json.loads((checkout / "data" / "synth_dataset_v2.json").read_bytes()):
        yield row | {"text": row["full_text"].replace("\n", " "), "language": "en"}


def _report(name: str, cases: Iterable[Case]) -> None:
    totals, masked, languages = Counter(), Counter(), {}
    for case in cases:
        totals[case.kind] += 1
        masked[case.kind] += not case.left()
        languages.setdefault(case.kind, set()).add(case.language)
    for kind, total in totals.items():
        print(f"| {name} | {kind} | {len(languages[kind])} | {masked[kind]} of {total} |")


def masked_words(rows: Iterable[dict], kinds: Collection[str]) -> tuple[int, int]:
    masked = total = 0
    for row in rows:
        words = len(split_words(row["text"]))
        masked += words - len(_shown(row["text"], kinds, row.get("language", "")))
        total += words
    return masked, total


def main(nemo: Path, presidio: Path) -> None:
    corpus.require(*corpus.FOLDERS)
    print("| Sentences | Kind | Languages | Wholly masked |\n|---|---|---|---|")
    _report("NeMo, for development", nemo_cases(nemo, is_inverse=True))
    _report("NeMo, held out", nemo_cases(nemo, is_inverse=False))
    _report("Presidio, held out", presidio_cases(presidio))
    print("\n| References | Kinds | Words masked |\n|---|---|---|")
    names = "short", "long", "multilingual", "speakers"
    rows = [it for folder in corpus.FOLDERS for name in names for it in corpus.rows(name, folder)]
    texts = {
        "Corpus": [it for row in rows for it in row.get("turns", [row]) if "text" in it],
        "NeMo's dates, times, prices and measures": list(nemo_other_numbers(nemo)),
        "Presidio, with no such item": [
            row
            for row in _presidio_rows(presidio)
            if _PRESIDIO_KINDS.keys().isdisjoint(it["entity_type"] for it in row["spans"])
        ],
    }
    for name, own in texts.items():
        for kinds in (["card", "phone", "email"], ["number"]):
            masked, total = masked_words(own, kinds)
            print(f"| {name} | {', '.join(kinds)} | {masked:,} of {total:,} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
