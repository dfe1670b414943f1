"""Redacts text as if a recogniser had written it."""

import itertools
import re

from voxfleet_gateway.asr.redaction.masking import Redactor
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import DecodingOptions, Word

LABEL = re.compile(r"\[[A-Z]+\]")


def redactor(kinds):
    return Redactor({*map(RedactionKind, kinds)}, DecodingOptions())


def passage(text, language="en", speaker=None):
    """Each character takes a second, so a word's times are its place in the text."""
    pieces = split_words(text)
    edges = itertools.pairwise([0, *itertools.accumulate(map(len, pieces))])
    words = tuple(Word(text=it, start=a, end=b) for it, (a, b) in zip(pieces, edges, strict=True))
    return Passage("".join(pieces), 0, len(text), words, speaker, language)


def redact(passages, kinds):
    masking = redactor(kinds)
    return [*(each for it in passages for each in masking.add(it)), *masking.finish()]
