"""Human recordings with references, which are not part of this repository, and how to score them.

Each set is a JSON Lines file. A line has `audio` (relative to the file), `text` and `language`.
"""

import json
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jiwer
import opencc
from whisper_normalizer.english import EnglishTextNormalizer

FOLDER = Path(os.environ.get("SPEECH_CORPUS") or Path(__file__).parents[3] / "shared" / "speech")
FOLDERS = (FOLDER, FOLDER.with_name(f"more-{FOLDER.name}"))
"""The second has the same layout, and is for checking what was tuned on the first."""

_english = EnglishTextNormalizer()
_simplified = opencc.OpenCC("t2s").convert


def require(*folders: Path) -> None:
    for folder in folders or [FOLDER]:
        if not folder.is_dir():
            sys.exit(f"no recordings in {folder}; set SPEECH_CORPUS (see docs/development.md)")


def rows(name: str, folder: Path = FOLDER) -> list[dict[str, Any]]:
    lines = (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [row | {"audio": folder / row["audio"]} for row in map(json.loads, lines)]


def word_error_rate(references: Sequence[str], texts: Sequence[str]) -> float:
    """In percent, after Whisper's own normalisation of English."""
    return 100 * jiwer.wer([*map(_english, references)], [*map(_english, texts)])


def keyword_error_rates(
    references: Sequence[str], texts: Sequence[str], keywords: Sequence[Sequence[str]]
) -> tuple[float, float]:
    """The WER in percent on each clip's listed words, and on the others: B-WER and U-WER.

    An insertion counts by the word inserted. Only case and punctuation are normalised, since
    Whisper's normaliser would respell the listed words.
    """

    def plain(text: str) -> str:
        return " ".join(re.findall(r"\w+(?:'\w+)*", text.lower()))

    errors, totals = Counter(), Counter()
    for reference, text, terms in zip(references, texts, keywords, strict=True):
        listed = set(plain(" ".join(terms)).split())
        aligned = jiwer.process_words(plain(reference), plain(text))
        [said], [written], [chunks] = aligned.references, aligned.hypotheses, aligned.alignments
        totals.update(word in listed for word in said)
        for chunk in chunks:
            if chunk.type == "insert":
                errors.update(
                    it in listed for it in written[chunk.hyp_start_idx : chunk.hyp_end_idx]
                )
            elif chunk.type != "equal":
                errors.update(it in listed for it in said[chunk.ref_start_idx : chunk.ref_end_idx])
    return 100 * errors[True] / max(1, totals[True]), 100 * errors[False] / max(1, totals[False])


def character_error_rate(references: Sequence[str], texts: Sequence[str]) -> float:
    """In percent, on letters and digits alone. Neither script of Chinese is an error."""

    def letters(text: str) -> str:
        folded = _simplified(unicodedata.normalize("NFKC", text).lower())
        return "".join(filter(str.isalnum, folded))

    return 100 * jiwer.cer([*map(letters, references)], [*map(letters, texts)])
