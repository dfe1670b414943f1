"""The syntax of an HTML or SSML tag."""

import html
from dataclasses import dataclass

import regex

from voxfleet_gateway.tts.frontend.markup.scanner import Pattern, Scanner

_BOOLEAN_ATTRIBUTES = """
    allowfullscreen alt async autofocus autoplay checked compact controls crossorigin defer disabled
    download hidden itemscope loop multiple muted nomodule noshade novalidate nowrap open
    playsinline readonly required reversed selected
"""
_NAME = r"[\w:@.-]{1,80}+"
_VALUE = r"""\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|((?:[^\s"'<>/]|/(?!>))++))"""
_ATTRIBUTE = regex.compile(rf"({_NAME})(?:{_VALUE})?")


def _tag_pattern(attributes: str) -> Pattern:
    name = "[a-z][a-z0-9]{0,30}+(?:[-:_][a-z0-9]{1,30}+){0,6}+"
    return regex.compile(
        rf"(?ai)<(?P<end>/?)(?P<name>{name})(?P<attributes>{attributes})\s*+(?P<empty>/?)>"
    )


def _attributes(valueless: str) -> str:
    return rf"""(?:(?:\s++|(?<=["']))(?:{_NAME}{_VALUE}|{valueless}))*+"""


_BOOLEAN = "|".join(_BOOLEAN_ATTRIBUTES.split())
IN_PROSE = [_tag_pattern(_attributes(rf"[a-z]{{1,20}}+-{_NAME}|(?:{_BOOLEAN})\b"))]
"""Here "a<b and c>d" is no tag."""
IN_PAGE = [_tag_pattern(_attributes(_NAME)), _tag_pattern(r"\s(?:[^<>/]|/(?!>))*+")]
"""Browsers take a tag with stray quotes or marks, so pages have them."""


@dataclass(frozen=True)
class Tag:
    written_name: str
    is_end: bool
    is_empty: bool
    """It closes itself, as in `<break/>`."""
    attributes: dict[str, str]
    value_spans: dict[str, tuple[int, int]]
    end: int

    @property
    def name(self) -> str:
        return self.written_name.lower()


def match_tag(scanner: Scanner, patterns: list[Pattern]) -> Tag | None:
    if not (tag := next(filter(None, map(scanner.match, patterns)), None)):
        return None
    attributes, spans = {}, {}
    for attribute in _ATTRIBUTE.finditer(scanner.text, *tag.span("attributes")):
        name, value = attribute[1].lower(), attribute.lastindex or 1
        spans[name] = attribute.span(value) if value > 1 else (attribute.end(), attribute.end())
        attributes[name] = html.unescape(scanner.text[slice(*spans[name])]).strip()
    return Tag(tag["name"], bool(tag["end"]), bool(tag["empty"]), attributes, spans, tag.end())
