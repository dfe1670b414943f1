"""Reads MOSS's `[start][S01]text[end]` as it is written.

Tags may be missing or garbled, and no word is dropped for that: a missing speaker is the last one,
and a missing time is estimated. Anything else in brackets, such as `[laughs]`, is text.
"""

import re

from voxfleet_services.llm.prompt_format import Utterance

_TAG = re.compile(
    r"""
      \[ \s* (?:S|SPK|SPEAKER) [ _]? (?P<speaker>\d{1,4})
         (?: [^\w\[\]]{0,3} \] | (?! \d | [^\[\]]* \] ) )
    | S (?P<unopened_speaker>\d\d) \]
    | \[ \s* (?P<whole>\d{1,6}) \s* \]
    | \[ \s* (?P<time> -? (?: \d{1,6} [.,:] | \.(?=\d) ) [\d.,:]{0,12} )
         (?: (?: [\d.,:\s>~-]{0,16} | \s? [a-z] ) \] | (?! [^\[\]]* \] ) )
    | (?P<unopened_time> \d{1,5} \.\d\d ) \]
    | \[ \s*+ S? \s* \] | \[ S? \d{0,6} \s* (?= \[ | \Z )
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_NUMBER = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*\.?\d+)")
_SPEAKERS_AHEAD = 3
"""Speakers are numbered as they appear, so a number far beyond the highest is not one."""
_BYTES_PER_SECOND = 15
"""Of ordinary speech."""


class MossParser:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._unread = ""
        self._text = ""
        self._start = 0.0
        self._speaker = self._highest_speaker = 1

    def feed(self, text: str) -> list[Utterance]:
        self._unread += text
        # Only up to a closing bracket is it certain what is a tag.
        return self._read(self._unread.rfind("]") + 1, is_last=False)

    def finish(self) -> list[Utterance]:
        return self._read(len(self._unread), is_last=True) + self._close(self._seconds)

    def _read(self, length: int, is_last: bool) -> list[Utterance]:
        utterances, position = list[Utterance](), 0
        for tag in _TAG.finditer(self._unread, 0, length):
            self._text += self._unread[position : tag.start()]
            position = tag.end()
            if self._may_be_words(tag):
                following = self._unread[position:].lstrip()
                if not following and not is_last:
                    self._unread = self._unread[tag.start() :]
                    return utterances
                if following[:1] not in ("", "["):
                    self._text += tag[0]
                    continue
            utterances += self._obey(tag)
        self._text += self._unread[position:length]
        self._unread = self._unread[length:]
        return utterances

    def _may_be_words(self, tag: re.Match[str]) -> bool:
        """As in `see note [12]`. It is a tag after all if another, or the end, follows."""
        if not self._text.strip() or not tag[0].endswith("]"):
            return False
        if tag["speaker"]:
            return int(tag["speaker"]) > self._highest_speaker + _SPEAKERS_AHEAD
        return bool(tag["whole"] or (tag["time"] and self._text[-1].isspace()))

    def _obey(self, tag: re.Match[str]) -> list[Utterance]:
        time = _seconds(tag["whole"] or tag["time"] or tag["unopened_time"] or "")
        utterances = self._close(time)
        if time is not None:
            self._start = min(time, self._seconds)
        if number := tag["speaker"] or tag["unopened_speaker"]:
            self._speaker = int(number)
            self._highest_speaker = max(self._highest_speaker, self._speaker)
        return utterances

    def _close(self, end: float | None) -> list[Utterance]:
        text, self._text = self._text.strip(), ""
        if not text:
            return []
        start = self._start
        if end is None or end < start:
            end = start + len(text.encode()) / _BYTES_PER_SECOND
        self._start = min(end, self._seconds)
        return [Utterance(text, start, self._start, f"S{self._speaker:02}")]


def _seconds(written: str) -> float | None:
    if not (number := _NUMBER.fullmatch(written.replace(",", "."))):
        return None
    hours, minutes, seconds = (float(part or 0) for part in number.groups())
    return (hours * 60 + minutes) * 60 + seconds
