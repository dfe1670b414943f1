"""How often a subtitle's break splits a phrase, as judged by tools that voxfleet does not use.

It needs spaCy and its `en_core_web_sm`, so it is no part of `make bench`:

    python -m benchmarks.subtitles [MODEL]
"""

import functools
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import rjieba
import spacy

from tests.support import corpus
from tests.support.jobs import accepted, result, submit
from tests.support.processes import serve
from voxfleet_shared.text import ends_sentence

WIDTHS = {"en": [[42], [32]], "zh": [range(12, 31, 2)]}
"""For each row. The Chinese clips are a few sentences, so each is broken at many widths."""
HEADER = """\
| Folder | Language | Width | Cues | Cue breaks in a phrase | Line breaks in a phrase |
|---|---|---|---|---|---|"""

_MODIFIERS = {"amod", "compound", "det", "nummod", "poss", "predet"}
_LEADING = {"aux", "auxpass", "cc", "mark", "neg", "prep", "agent"}
_parser = functools.cache(lambda: spacy.load("en_core_web_sm"))


def _inside_english(text: str) -> set[int]:
    """Between a noun and its modifier, after a word that only introduces, or before a particle."""
    inside = set()
    for token in (tokens := _parser()(text))[:-1]:
        following = tokens[token.i + 1]
        is_subject = token.pos_ == "PRON" and token.dep_.startswith("nsubj")
        if token.dep_ in _MODIFIERS and token.head.i > token.i:
            inside |= {each.idx for each in tokens[token.i + 1 : token.head.i + 1]}
        elif token.dep_ in _LEADING or is_subject or following.dep_ == "prt":
            inside.add(following.idx)
    return {at for at in inside if text[at - 2].isalnum()}  # Punctuation overrules the parser.


def _inside_chinese(text: str) -> set[int]:
    """Within a word."""
    return set(range(len(text))) - set(itertools.accumulate(map(len, rjieba.cut(text))))


_JUDGES: dict[str, tuple[str, Callable[[str], set[int]]]] = {
    "en": (" ", _inside_english),
    "zh": ("", _inside_chinese),
}


def breaks(srt: str, language: str) -> Iterator[tuple[bool, bool]]:
    """For each break within a sentence: whether it ends a cue, and whether it splits a phrase."""
    space, judge = _JUDGES[language]
    cues = [block.splitlines()[2:] for block in srt.split("\n\n") if block]
    lines = [(line, n == len(cue)) for cue in cues for n, line in enumerate(cue, 1)]
    inside, offset = judge(space.join(line for line, _ in lines)), 0
    for (line, ends_cue), (following, _) in itertools.pairwise(lines):
        offset += len(line + space)
        if not ends_sentence(line.split()[-1], following):
            yield ends_cue, offset in inside


def row(folder: str, language: str, widths: Sequence[int], subtitles: Iterable[str]) -> str:
    files = list(subtitles)
    found = [each for srt in files for each in breaks(srt, language)]
    splits = ([bad for ends_cue, bad in found if ends_cue == kind] for kind in (True, False))
    counts = " | ".join(f"{sum(each)} of {len(each)}" for each in splits)
    cues = sum(srt.count(" --> ") for srt in files)
    width = f"{widths[0]} to {widths[-1]}" if len(widths) > 1 else widths[0]
    return f"| {folder} | {language} | {width} | {cues} | {counts} |"


def _recordings(folder: Path, language: str) -> list[Path]:
    if language != "en":
        rows = [it for it in corpus.rows("multilingual", folder) if it["language"] == language]
    else:
        rows = corpus.rows("long", folder)
        rows += [it for it in corpus.rows("speakers", folder) if it["made"] == "recorded"]
        rows += [it for it in corpus.rows("short", folder) if it["seconds"] >= 4.5]
    return [each["audio"] for each in rows]


def main(model: str = "openai/whisper-base") -> None:
    corpus.require(*corpus.FOLDERS)
    config = {"models": {"asr": {"source": model}}}
    with tempfile.TemporaryDirectory() as temp, serve(Path(temp), config, 900) as fleet:
        print(HEADER)
        for folder, (language, rows) in itertools.product(corpus.FOLDERS, WIDTHS.items()):
            jobs = [
                accepted(submit(fleet, it.read_bytes())) for it in _recordings(folder, language)
            ]
            for widths in rows:
                subtitles = (
                    result(fleet, job, response_format="srt", max_line_width=width).text
                    for job, width in itertools.product(jobs, widths)
                )
                print(row(folder.name, language, widths, subtitles), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
