"""Markup that controls the speech: bracket tags, such as `[pause:1s]`, and SSML."""

import html
from collections.abc import Callable

import regex

from voxfleet_gateway.tts.frontend.aligned_text import Annotation
from voxfleet_gateway.tts.frontend.markup.events import SOUND_TAGS, Boundary, Style
from voxfleet_gateway.tts.frontend.markup.scanner import Scanner
from voxfleet_gateway.tts.frontend.markup.tags import Tag
from voxfleet_gateway.tts.frontend.normalisation.say_as import say_as
from voxfleet_gateway.tts.frontend.pauses import Pause

_MAX_PAUSE_S = 60
_MAX_REPLY_PAUSES_S = 60
_MAX_VOICE_CHARACTERS = 256
_MAX_ANNOTATED_CHARACTERS = 256
_MIN_RATE, _MAX_RATE = 0.2, 4

_PAUSE_TAG = regex.compile(r"(?is)(\[pause:([^\[\]\n]{0,24}+))(.)")
_VOICE_TAG = regex.compile(rf"(?is)\[voice:([^\[\]\n]{{0,{_MAX_VOICE_CHARACTERS}}}+)(.)")
_SOUND_TAG = regex.compile(rf"(?:{'|'.join(map(regex.escape, SOUND_TAGS))})(?=[^(])")
_DURATION = regex.compile(r"(?ai) *\+?(\d{0,12}\.?\d{1,12}) *(m?s) *")
_RATE = regex.compile(r"(?a)([+-]?)(\d{0,6}\.?\d{1,20}) ?(%?)")
_CONTENT = regex.compile(r"\s*+([^<]{0,2048}+)<(?:/([\w-]{1,12})\s*+>|[^/])")
_INLINE_END = regex.compile(r"</(?:voice|prosody|emphasis|lang|(?:amazon|mstts):[a-z-]{1,20})>")
_FINAL_MARKS = regex.compile(r"[\p{Terminal_Punctuation}…\p{Pe}\p{Pf}\"]{1,8}+(?=\D)")

_STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.8, "x-strong": 1.2}
_RATES = {"x-slow": 0.5, "slow": 0.75, "medium": 1, "default": 1, "fast": 1.25, "x-fast": 1.6}
_OBEYED_ATTRIBUTES = {
    "speak": ("version",),
    "break": ("time", "strength"),
    "say-as": ("interpret-as", "format"),
    "sub": ("alias",),
    "phoneme": ("alphabet", "ph"),
    "voice": ("name",),
    "prosody": ("rate",),
    "p": (),
    "s": (),
}


class Controls:
    def __init__(self, scanner: Scanner, is_reply: bool) -> None:
        self._scanner, self._is_reply = scanner, is_reply
        self._voices, self._rates = [""], [1.0]  # One for each open element.
        self._style = Style()
        self._paused_s = 0.0

    def bracket_tag(self) -> bool:
        """Take the tag at the cursor, if there is one."""
        scanner = self._scanner
        if tag := scanner.match(_PAUSE_TAG):
            is_closed = tag[3] == "]"
            written, example = tag[1] + "]" * is_closed, "[pause:1.5s] or [pause:500ms]"
            if (seconds := self._seconds(tag[2] * is_closed, written, example)) is None:
                return False
            scanner.skip(tag.end())
            self._pause(seconds)
        elif tag := scanner.match(_VOICE_TAG):
            if tag[2] != "]":
                scanner.refuse(
                    f"{tag[0][:32]!r} is not a valid voice tag. Write one as [voice:NAME], "
                    f"with a name of up to {_MAX_VOICE_CHARACTERS} characters."
                )
                return False
            scanner.skip(tag.end())
            name = tag[1].strip()
            self._voices[-1] = self._allowed("" if name == "default" else name, "[voice:…]")
            self._update_style(or_emit=" ")
        elif tag := scanner.match(_SOUND_TAG):
            scanner.skip(tag.end())
            scanner.imply(tag[0], Annotation("sound"))
        return tag is not None

    def ssml_tag(self, tag: Tag) -> None:
        rules: dict[str, Callable[[Tag], None]] = {
            "break": self._break,
            "voice": self._voice,
            "prosody": self._prosody,
            "say-as": self._annotate,
            "sub": self._annotate,
            "phoneme": self._annotate,
        }
        if tag.is_end and _INLINE_END.fullmatch(f"</{tag.name}>"):
            self._close(tag)
        elif not tag.is_end and tag.name in rules:
            rules[tag.name](tag)
        else:
            self._structure(tag)
        self._scanner.skip(max(self._scanner.at, tag.end))
        if tag.name not in _OBEYED_ATTRIBUTES:
            self._ignore(f"<{tag.name}>")
            return
        for name in tag.attributes:
            if name not in _OBEYED_ATTRIBUTES[tag.name] and not name.startswith(("xmlns", "xsi:")):
                self._ignore(f"<{tag.name} {name}>")

    def _structure(self, tag: Tag) -> None:
        if tag.name in ("speak", "p", "s"):
            self._scanner.emit(Boundary.SENTENCE if tag.name == "s" else Boundary.PARAGRAPH)
        elif tag.is_empty:
            self._scanner.imply(" ")
        if tag.name == "speak" and tag.is_end:
            del self._voices[1:], self._rates[1:]
            self._update_style()

    def _break(self, tag: Tag) -> None:
        time, strength = tag.attributes.get("time"), tag.attributes.get("strength", "medium")
        if (seconds := _STRENGTHS.get(strength.lower())) is None:
            self._scanner.refuse(
                f"{strength[:32]!r} is not a strength of <break>. Use {', '.join(_STRENGTHS)}."
            )
        if time is not None:
            example = '<break time="1.5s"/> or <break time="500ms"/>'
            seconds = self._seconds(time, f'<break time="{time[:32]}"/>', example)
        if seconds:
            self._pause(seconds)
        else:
            self._scanner.imply(" ")

    def _voice(self, tag: Tag) -> None:
        name = tag.attributes.get("name")
        if name is not None and not 0 < len(name) <= _MAX_VOICE_CHARACTERS:
            self._scanner.refuse(
                f"<voice> needs a name of 1 to {_MAX_VOICE_CHARACTERS} characters."
            )
        if tag.is_empty:
            self._ignore("an empty <voice>")
            return
        self._voices.append(self._allowed(name, "<voice>") if name else self._voices[-1])
        self._update_style()

    def _prosody(self, tag: Tag) -> None:
        written, outer = tag.attributes.get("rate", "100%").lower(), self._rates[-1]
        factor = _RATES.get(written) or _factor(written)
        if not _MIN_RATE <= factor <= _MAX_RATE:
            self._scanner.refuse(
                f"{written[:32]!r} is not a rate of <prosody>. Use {', '.join(_RATES)}, "
                f"or from {_MIN_RATE:.0%} to {_MAX_RATE:.0%}, written as 80%, -20% or 0.8."
            )
            factor = 1
        if not tag.is_empty:
            rate = factor if written in _RATES else factor * outer
            self._rates.append(min(max(round(rate, 4), _MIN_RATE), _MAX_RATE))
            self._update_style()

    def _close(self, tag: Tag) -> None:
        # A mark just after the element belongs to its last word, which would otherwise lack it.
        marks = self._scanner.match(_FINAL_MARKS, tag.end)
        closes_another = self._scanner.match(_INLINE_END, tag.end)
        self._scanner.skip(tag.end)
        self._scanner.read(marks.end() if marks else tag.end)
        stack = self._voices if tag.name == "voice" else self._rates
        if tag.name in ("voice", "prosody") and len(stack) > 1:
            stack.pop()
        if not closes_another:
            self._update_style()

    def _annotate(self, tag: Tag) -> None:
        scanner = self._scanner
        content = None if tag.is_empty else scanner.match(_CONTENT, tag.end)
        if not (annotation := self._annotation(tag)):
            return
        is_text = content and (content[2] or "").lower() == tag.name
        if not is_text and not tag.is_empty:
            self._ignore(f"a <{tag.name}> that is unclosed or holds more than text")
            return
        written = content[1].rstrip() if content else ""
        if len(text := html.unescape(written)) > _MAX_ANNOTATED_CHARACTERS:
            scanner.refuse(f"<{tag.name}> can hold up to {_MAX_ANNOTATED_CHARACTERS} characters.")
        elif content and text:
            scanner.skip(tag.end)
            if content.start(1) > tag.end:
                scanner.imply(" ")
            scanner.skip(content.start(1))
            scanner.read_decoded(scanner.at + len(written), annotation)
        elif annotation.kind != "say-as" and annotation.value:
            scanner.imply(annotation.value, annotation)
        # The sentence's language is not known yet, so this finds only what none could read.
        if scanner.strict and annotation.kind == "say-as" and text:
            readings = (
                say_as(text, annotation.value, annotation.format, it) for it in ("en", "de")
            )
            if all(reading is None for reading in readings):
                self.ignore_say_as(annotation)

    def _annotation(self, tag: Tag) -> Annotation | None:
        name = {"say-as": "interpret-as", "sub": "alias", "phoneme": "ph"}[tag.name]
        value = tag.attributes.get(name)
        if (
            value is None
            or len(value) > _MAX_ANNOTATED_CHARACTERS
            or not (value or name == "alias")
        ):
            self._scanner.refuse(
                f"<{tag.name}> needs the attribute {name!r}, "
                f"of up to {_MAX_ANNOTATED_CHARACTERS} characters."
            )
            return None
        if tag.name == "say-as":
            return Annotation("say-as", value, tag.attributes.get("format", ""))
        if tag.name == "sub":
            return Annotation("sub", value)
        if tag.attributes.get("alphabet", "ipa").lower() != "ipa":
            self._ignore("a <phoneme> that is not in IPA")
            return None
        return Annotation("phoneme", value)

    def ignore_say_as(self, annotation: Annotation) -> None:
        kind = regex.sub(r"(?a)[^\w:-]", "_", annotation.value[:24])
        self._ignore(f'<say-as interpret-as="{kind}">')

    def _ignore(self, subject: str) -> None:
        self._scanner.warn("ssml_ignored", subject)

    def _seconds(self, duration: str, written: str, example: str) -> float | None:
        if not (match := _DURATION.fullmatch(duration)):
            self._scanner.refuse(f"{written!r} is not a valid pause. Write one as {example}.")
            return None
        seconds = float(match[1]) / (1000 if match[2].lower() == "ms" else 1)
        if seconds > _MAX_PAUSE_S:
            self._scanner.refuse(
                f"{written!r} is too long: a pause can last up to {_MAX_PAUSE_S} s."
            )
            return None
        return seconds

    def _pause(self, seconds: float) -> None:
        if self._is_reply and seconds > (left := max(0, _MAX_REPLY_PAUSES_S - self._paused_s)):
            self._scanner.warn("pauses_limited", f"{_MAX_REPLY_PAUSES_S} s")
            seconds = left
        self._paused_s += seconds
        self._scanner.emit(Pause(seconds))

    def _allowed(self, voice: str, markup: str) -> str:
        if self._is_reply:
            self._scanner.warn("voice_tag_ignored", markup)
        return "" if self._is_reply else voice

    def _update_style(self, or_emit: str = "") -> None:
        if (style := Style(self._voices[-1], self._rates[-1])) != self._style:
            self._style = style
            self._scanner.emit(style)
        elif or_emit:
            self._scanner.imply(or_emit)


def _factor(rate: str) -> float:
    """The factor for "80%", "-20%" or "0.8", and 0 for anything else."""
    if not (match := _RATE.fullmatch(rate)):
        return 0
    number = float(match[1] + match[2]) / (100 if match[3] else 1)
    return round(1 + number if match[1] else number, 6)
