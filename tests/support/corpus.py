"""Human recordings with references, which are not part of this repository, and how to score them.

Each set is a JSON Lines file. A line has `audio` (relative to the file), `text` and `language`.
"""

import json
import os
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jiwer
import opencc
from whisper_normalizer.english import EnglishTextNormalizer

FOLDER = Path(os.environ.get("SPEECH_CORPUS") or Path(__file__).parents[3] / "shared" / "speech")

_english = EnglishTextNormalizer()
_simplified = opencc.OpenCC("t2s").convert


def require() -> None:
    if not FOLDER.is_dir():
        sys.exit(f"no recordings in {FOLDER}; set SPEECH_CORPUS (see docs/development.md)")


def rows(name: str) -> list[dict[str, Any]]:
    lines = (FOLDER / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [row | {"audio": FOLDER / row["audio"]} for row in map(json.loads, lines)]


def word_error_rate(references: Sequence[str], texts: Sequence[str]) -> float:
    """In percent, after Whisper's own normalisation of English."""
    return 100 * jiwer.wer([*map(_english, references)], [*map(_english, texts)])


def character_error_rate(references: Sequence[str], texts: Sequence[str]) -> float:
    """In percent, on letters and digits alone. Neither script of Chinese is an error."""

    def letters(text: str) -> str:
        folded = _simplified(unicodedata.normalize("NFKC", text).lower())
        return "".join(filter(str.isalnum, folded))

    return 100 * jiwer.cer([*map(letters, references)], [*map(letters, texts)])
