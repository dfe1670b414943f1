"""A cursor over streaming text, and the events and warnings that are found in it.

`html.parser` and Markdown libraries do not serve here: they report no offsets within a line or an
entity, take "a<b" for a tag, or need a whole block before they give its first word.
"""

import html
import html.entities

import regex

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.aligned_text import Annotation, Match, Origin
from voxfleet_gateway.tts.frontend.markup.events import Event, Text
from voxfleet_shared.errors import InvalidRequestError

Pattern = regex.Pattern[str]

ENTITY = regex.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")
_LONE_RETURN = regex.compile(r"\r(?!\n)")
_RETRY_ALWAYS_CHARACTERS = 512
_MAX_SUBJECTS = 8
_MAX_SUBJECT_CHARACTERS = 60
_WARNINGS = {
    "ssml_ignored": "This SSML has no effect: {}.",
    "markup_skipped": "This is not read aloud: {}.",
    "voice_tag_ignored": "A reply cannot change its voice with {}.",
    "pauses_limited": "A reply's pauses are limited to {} in all.",
}


class IncompleteError(Exception):
    """What is at the cursor depends on text that has not arrived.

    The rule is run again later, so it must match all that it needs before it changes anything.
    """


class Scanner:
    """Positions are indices of `text`, which starts one character before the cursor."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.text, self.at, self.end = "\n", 1, 1
        self.closing = False
        self.events: list[Event] = []
        self.is_hidden = False
        """Nothing is emitted while this is set."""
        self.prefix = ""
        """Goes before the next visible text, as a list item's number does."""
        self.tail = ""
        """The last few characters read."""
        self._written = self.text  # In `text`, a carriage return on its own is a line feed.
        self._base = -1
        self._arrived: list[str] = []
        self._arrived_length = 0
        self._absent: set[Pattern] = set()
        self._subjects: dict[str, dict[str, None]] = {}

    @property
    def offset(self) -> int:
        """The cursor's place in the whole input."""
        return self._base + self.at

    @property
    def notices(self) -> list[Notice]:
        return [
            Notice(code, _WARNINGS[code].format(", ".join(subjects)))
            for code, subjects in self._subjects.items()
        ]

    def add(self, text: str, closing: bool) -> bool:
        """Take more input, and say whether to scan it now.

        A long unfinished construct, such as a script, is tried again only once it has grown by a
        quarter, which keeps the time linear.
        """
        self._arrived.append(text)
        self._arrived_length += len(text)
        waiting = self.end - self.at
        if not closing and waiting > max(_RETRY_ALWAYS_CHARACTERS, 4 * self._arrived_length):
            return False
        self._base += self.at - 1
        arrived = "".join(self._arrived)
        ready = arrived if closing else arrived.removesuffix("\r")  # A line feed may follow.
        self._written = self._written[self.at - 1 :] + ready
        self.text = self.text[self.at - 1 :] + _LONE_RETURN.sub("\n", ready)
        self.at, self.end, self.closing = 1, len(self.text), closing
        self._arrived, self._arrived_length = [arrived[len(ready) :]], 0
        if closing:
            self.text += "\n"  # Patterns then need no case for the end of the input.
        return True

    def match(self, pattern: Pattern, at: int | None = None) -> Match | None:
        """The pattern must end with the character that decides it, whether or not it takes it."""
        match = pattern.match(self.text, self.at if at is None else at, partial=not self.closing)
        if match and match.partial:
            raise IncompleteError
        return match

    def find(self, pattern: Pattern, at: int) -> Match | None:
        """Search all the rest of the input."""
        if pattern not in self._absent and (match := pattern.search(self.text, at)):
            return match
        if not self.closing:
            raise IncompleteError
        self._absent.add(pattern)
        return None

    def emit(self, event: Event) -> None:
        if self.is_hidden:
            if isinstance(event, Text) and any(map(str.isalnum, event.text)):
                self.warn("markup_skipped", "hidden text")
            return
        if isinstance(event, Text):
            if self.prefix and not event.text.isspace():
                prefix, self.prefix = self.prefix, ""
                self.emit(_implied(prefix, event.offset))
                if not event.sources and (spaces := len(event.text) - len(event.text.lstrip())):
                    event = Text(event.text[spaces:], event.offset + spaces)
            elif self.prefix:
                return
            self.tail = (self.tail + event.text[-8:])[-8:]
        self.events.append(event)

    def skip(self, end: int) -> None:
        self.at = min(end, self.end)

    def read(self, end: int) -> None:
        """Emit the input up to `end` as it is."""
        if text := self.text[self.at : min(end, self.end)]:
            written = self._written[self.at : self.at + len(text)]
            origins = () if written == text else Text(written, self.offset).origins()
            self.emit(Text(text, self.offset, tuple(origins)))
        self.skip(end)

    def read_as(self, end: int, text: str) -> None:
        """Emit `text` in place of the input up to `end`, which must not be empty."""
        if text:
            self.emit(Text(text, self.offset, self._origins(self.at, end, len(text))))
        self.skip(end)

    def read_decoded(self, end: int, annotation: Annotation | None = None) -> None:
        """Emit the input up to `end` as one event, with its entities decoded."""
        text, origins, at = "", list[Origin](), self.at
        while at < end:
            entity = ENTITY.match(self.text, at, end)
            source = entity[0] if entity and decode(entity[0]) is not None else self.text[at]
            characters = html.unescape(source).replace("\n", " ")
            text += characters
            origins += self._origins(at, at + len(source), len(characters))
            at += len(source)
        if text:
            self.emit(Text(text, self.offset, tuple(origins), annotation))
        self.skip(end)

    def imply(self, text: str, annotation: Annotation | None = None) -> None:
        """Emit text that is no word of the input."""
        self.emit(_implied(text, self.offset, annotation))

    def warn(self, code: str, subject: str) -> None:
        subjects = self._subjects.setdefault(code, {})
        is_full = len(subjects) >= _MAX_SUBJECTS and subject not in subjects
        subjects["and more" if is_full else subject[:_MAX_SUBJECT_CHARACTERS]] = None

    def refuse(self, message: str) -> None:
        """Report invalid markup. Only a text that is known in advance can be refused."""
        if self.strict:
            raise InvalidRequestError(message, param="input")

    def _origins(self, start: int, end: int, length: int) -> tuple[Origin, ...]:
        first = Origin(self._base + start, self._written[start:end])
        return (first, *[Origin(self._base + end, "")] * length)[:length]


def decode(entity: str) -> str | None:
    is_known = entity[1] == "#" or entity[1:] in html.entities.html5
    return html.unescape(entity) if is_known else None


def _implied(text: str, offset: int, annotation: Annotation | None = None) -> Text:
    return Text(text, offset, (Origin(offset, ""),) * len(text), annotation)
