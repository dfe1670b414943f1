"""Warnings: what a caller should know about a request that nevertheless succeeded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict

_MAX_NAMED_TRACKS = 16
_MAX_NAMED_FIELDS, _MAX_FIELD_CHARS = 10, 80


@dataclass(frozen=True)
class Notice:
    code: str
    message: str


class WarningObject(TypedDict):
    code: str
    message: str


class WithWarnings(TypedDict, total=False):
    warnings: list[WarningObject]


def warnings_field(notices: Iterable[Notice]) -> WithWarnings:
    """The field is absent from a reply that has no warnings."""
    warnings = [WarningObject(code=each.code, message=each.message) for each in notices]
    return {"warnings": warnings} if warnings else {}


LANGUAGE_IGNORED = Notice(
    "language_ignored", "This model finds the language itself, and cannot be told it."
)
KEYWORDS_DROPPED = Notice(
    "keywords_dropped",
    "Whisper transcribed some or all of the audio, and took only the first keywords that fit it.",
)
WORDS_ESTIMATED = Notice(
    "words_estimated", "This model does not time words, so their times are estimates."
)
WORDS_NOT_SENT = Notice(
    "timestamp_granularities_ignored",
    "Word timings come only with stream_format 'sse', or from a job.",
)
SPEAKERS_UNLINKED = Notice(
    "speakers_unlinked",
    "The recording took more than one window, and a speaker gets a new label in each.",
)
EMBEDDINGS_SPLIT = Notice(
    "embeddings_split",
    "The embeddings took more than one window, and a word at a cut may be lost or repeated.",
)
ONE_CHANNEL = Notice("one_channel", "The recording has one channel, so all of it has one label.")
SAME_CHANNELS = Notice(
    "one_channel", "Channels carry the same speech, so it is given once, with one label."
)


def field_ignored(name: str, reason: str) -> Notice:
    """The name goes in a header, so it must be one of ours."""
    return Notice(f"{name}_ignored", f"{name} was ignored: {reason}.")


def unknown_fields(names: Sequence[str]) -> list[Notice]:
    listed = ", ".join(ascii(name[:_MAX_FIELD_CHARS]) for name in names[:_MAX_NAMED_FIELDS])
    message = f"These are not fields of this route, and were ignored: {listed}."
    return [Notice("unknown_parameter", message)] if names else []


def channels_overlap(seconds: float) -> Notice:
    return Notice(
        "channels_overlap",
        f"Different speech is on two channels at once, first near {seconds:.0f} s, so words may be "
        "missing. Transcribe with channels=separate to keep both.",
    )


def track_not_read(read: Sequence[int], unread: Sequence[int]) -> Notice:
    """Takes the indices of audio tracks, which the message counts from 1."""

    def name(indices: Sequence[int]) -> str:
        numbers = ", ".join(str(index + 1) for index in sorted(indices)[:_MAX_NAMED_TRACKS])
        return (
            f"track{'s' * (len(indices) > 1)} {numbers}{'…' * (len(indices) > _MAX_NAMED_TRACKS)}"
        )

    message = (
        f"The text is from audio {name(read)}. The sound on {name(unread)} was not transcribed."
    )
    return Notice("track_not_read", message)


def speaker_count(found: int) -> Notice:
    return Notice("speaker_count", f"The number of speakers found, {found}, is not as hinted.")


def voiceprint_outdated(names: Sequence[str]) -> Notice:
    listed = ", ".join(f"'{name}'" for name in names[:10]) + " and others" * (len(names) > 10)
    return Notice(
        "voiceprint_outdated",
        f"The voiceprints of {listed} are from another speaker model, so they were not looked "
        "for. Enrol them again.",
    )


def speaker_not_found(name: str) -> Notice:
    return Notice("speaker_not_found", f"No voice matches the reference for '{name}'.")
