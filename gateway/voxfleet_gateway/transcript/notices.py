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


def cut_off(start_s: float, end_s: float) -> Notice:
    return Notice(
        "cut_off",
        f"The model ran out of tokens, so the text from {start_s:.1f} s to {end_s:.1f} s "
        "is incomplete.",
    )
