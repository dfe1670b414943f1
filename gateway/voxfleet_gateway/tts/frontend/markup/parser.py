"""Finds the markup in streaming text, holding back only what could still become markup.

Bracket tags, SSML, HTML and Markdown may be mixed freely, as they are in real documents.
"""

import contextlib
from collections.abc import Callable

import regex

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.markup.controls import Controls
from voxfleet_gateway.tts.frontend.markup.elements import Elements
from voxfleet_gateway.tts.frontend.markup.events import Event
from voxfleet_gateway.tts.frontend.markup.markdown import Markdown
from voxfleet_gateway.tts.frontend.markup.scanner import IncompleteError, Scanner

Rule = Callable[[], bool]


class _Mode:
    """The rules to try at each character that may begin markup."""

    def __init__(self, rules: dict[str, list[Rule]], pattern: str = "") -> None:
        self.rules = rules
        self.pattern = regex.compile(pattern or f"[{regex.escape(''.join(rules))}]")


class MarkupParser:
    """Without `normalize`, only bracket tags are markup. If `strict`, invalid markup raises."""

    def __init__(self, normalize: bool, *, is_reply: bool = False, strict: bool = False) -> None:
        self._normalize = normalize
        self._scanner = Scanner(strict)
        self.controls = Controls(self._scanner, is_reply)
        self._html = html = Elements(self._scanner, self.controls)
        self._markdown = markdown = Markdown(self._scanner)
        self._tags_only = _Mode({"[": [self._bracket_tag]})
        self._in_code = _Mode({"\n": [markdown.line_end]})
        self._in_html = _Mode(
            {"[": [self._bracket_tag], "<": [html.angle_bracket], "&": [html.entity]}
            | {space: [html.white_space] for space in " \t\r\n"},
            r"[\[<&\t\r\n]|(?<=[ \t\r\n]) ",
        )
        self._in_markdown = _Mode(
            {
                "[": [markdown.code_span, self._bracket_tag, markdown.link],
                "!": [markdown.link],
                "]": [markdown.link_end],
                "<": [markdown.code_span, html.angle_bracket],
                "&": [markdown.code_span, html.entity],
                "|": [markdown.code_span, markdown.pipe],
                "\\": [markdown.escape],
                "`": [markdown.ticks],
                "#": [markdown.heading_end],
                "{": [markdown.heading_end],
                "\n": [markdown.line_end],
                "\u2029": [markdown.paragraph_end],
            },
            r"[\[\]<&|\\`#{\n\u2029]|!(?![^\[])",
        )

    @property
    def notices(self) -> list[Notice]:
        return self._scanner.notices

    def feed(self, text: str, closing: bool) -> list[Event]:
        scanner = self._scanner
        if scanner.add(text, closing):
            with contextlib.suppress(IncompleteError):
                while scanner.at < scanner.end:
                    self._step()
        if closing:
            self._markdown.finish()
        events, scanner.events = scanner.events, []
        return events

    def _step(self) -> None:
        scanner, mode = self._scanner, self._mode()
        if self._markdown.at_line_start and mode in (self._in_markdown, self._in_code):
            self._markdown.line_start()
            return
        found = mode.pattern.search(scanner.text, scanner.at, scanner.end)
        scanner.read(found.start() if found else scanner.end)
        if found and not any(rule() for rule in mode.rules[found[0]]):
            scanner.read(found.end())

    def _mode(self) -> _Mode:
        if not self._normalize:
            return self._tags_only
        if self._html.is_active:
            return self._in_html
        return self._in_code if self._markdown.in_code else self._in_markdown

    def _bracket_tag(self) -> bool:
        return not (self._html.in_code or self._scanner.is_hidden) and self.controls.bracket_tag()
