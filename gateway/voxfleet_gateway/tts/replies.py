"""What the speech route and a speech job both tell the caller: warnings and word timings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from voxfleet_gateway.schemas.notices import WORDS_ESTIMATED, WORDS_NOT_SENT, Notice
from voxfleet_gateway.schemas.speech import SpeechFields, WordList
from voxfleet_gateway.tts.pipeline import SpeechRequest, ignored_fields
from voxfleet_gateway.tts.words import TimedWord


def speech_notices(fields: SpeechFields, request: SpeechRequest, has_words: bool) -> list[Notice]:
    """Every warning so far. `has_words` is whether this kind of reply can carry word timings."""
    ignored = ignored_fields(fields, request)
    notices = [Notice(f"{name}_ignored", f"'{name}' has no effect.") for name in ignored]
    if fields.timestamp_granularities and not (has_words and request.times_words):
        notices.append(WORDS_ESTIMATED if has_words else WORDS_NOT_SENT)
    return notices + request.notices


def delayed(words: Iterable[TimedWord], delay_s: float) -> list[TimedWord]:
    """The times in the encoded audio, to the millisecond."""
    return [
        replace(word, start=round(word.start + delay_s, 3), end=round(word.end + delay_s, 3))
        for word in words
    ]


def word_list(words: Sequence[TimedWord]) -> WordList:
    return {
        "words": [{"word": each.word, "start": each.start, "end": each.end} for each in words],
        "offsets": [each.offset for each in words],
    }
