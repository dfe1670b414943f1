"""Stretches of speech whose text or speaker is still missing or wrong after every remedy."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from voxfleet_gateway.schemas.notices import Notice

SHORTEST_GAP_S = 1.5
"""Of speech. Less may be a cough or a laugh."""

_ADJOINING_S = 1.0


class Cause(StrEnum):
    """The values are the codes of warnings."""

    MISSED = "speech_missed"
    LOOP = "repetition"
    CUT_OFF = "cut_off"
    BACKGROUND = "background_speech"


_MESSAGES = {
    Cause.MISSED: "There is speech {}, but the model wrote little or nothing for it.",
    Cause.LOOP: "The model kept repeating itself, so the text {} may be wrong or incomplete.",
    Cause.CUT_OFF: "The model ran out of tokens, so the text {} is incomplete.",
    Cause.BACKGROUND: "The speech {} is far fainter than the rest, so its text has no speaker.",
}


@dataclass(frozen=True, order=True)
class Gap:
    start: float
    end: float
    cause: Cause

    @property
    def notice(self) -> Notice:
        period = f"from {self.start:.1f} s to {self.end:.1f} s"
        return Notice(self.cause.value, _MESSAGES[self.cause].format(period))


def notices_of(gaps: Iterable[Gap]) -> list[Notice]:
    """One for each run of gaps with the same cause."""
    runs: list[Gap] = []
    for gap in sorted(gaps):
        if runs and runs[-1].cause is gap.cause and gap.start <= runs[-1].end + _ADJOINING_S:
            runs[-1] = replace(runs[-1], end=max(runs[-1].end, gap.end))
        else:
            runs.append(gap)
    return [run.notice for run in runs]
