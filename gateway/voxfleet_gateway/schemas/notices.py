"""What a caller should know about a transcript that is nevertheless delivered."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    code: str
    message: str


LANGUAGE_IGNORED = Notice(
    "language_ignored", "This model finds the language itself, and cannot be told it."
)
WORDS_ESTIMATED = Notice(
    "words_estimated", "This model does not time words, so they are spread over their segment."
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


def speaker_count(found: int) -> Notice:
    return Notice("speaker_count", f"The number of speakers found, {found}, is not as hinted.")


def speaker_not_found(name: str) -> Notice:
    return Notice("speaker_not_found", f"No voice matches the reference for '{name}'.")
