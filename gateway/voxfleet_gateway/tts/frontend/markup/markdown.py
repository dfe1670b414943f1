"""The layout of Markdown and of plain text, and Markdown's links.

Emphasis and the other inline marks are left to normalisation.
"""

import enum
import re

import regex

from voxfleet_gateway.tts.frontend.aligned_text import Match
from voxfleet_gateway.tts.frontend.markup.events import SOUND_TAGS, TICK, YES_OR_NO, Boundary
from voxfleet_gateway.tts.frontend.markup.scanner import Scanner

_UNWRAPPED_LINE = 120
"""A line this long was not wrapped, so if it ends a sentence it ends a paragraph."""
_UNWRAPPED_CJK_LINE = 50

_END = r"[ \t\r]*+(?=\n)"
_FRONT_MATTER = regex.compile(
    r"(---|\+\+\+)\r?\n[\w-]{1,40}+ ?[:=](?:[^\n]{0,2000}+\n){1,200}?(?:\1|\.\.\.)" + _END
)
_QUOTED = r"\s>\p{L}*_\["
"""What may follow a quote's mark. ">5 mg" is no quote."""
_INDENT = regex.compile(
    rf"([ \t\r\ufeff]*+)((?:>(?=[{_QUOTED}])[ \t\r]*+)*+)(?=([^>]|>[^{_QUOTED}]))"
)
_COMPARISON = regex.compile(r"([ \t]*+)()(?=(>) (?!\d{1,3}[.)] )[-−\p{Sc}]?\d[^\n]{0,16}+\n)")
"""A short line such as "> 5 mg". It has the groups of `_INDENT`."""
_CODE_INDENT = regex.compile(r"[ \t]*+(?=[^ \t])")
_FENCE = regex.compile(r"(`{3,}+|~{3,}+)([^`\n]{0,200}+)(?=\n)")
_CLOSING_FENCE = regex.compile(r"[ \t>]*+(`{3,}+|~{3,}+)" + _END)
_BLANK_NEXT = regex.compile(r"\n" + _END)
_RULE = regex.compile(r"([-=*_~^#•·—─━═])(?:[ \t]*+\1){2,}+" + _END)
_HEADING = regex.compile(r"#{1,6}+[ \t]++(?=[^ \t])")
_HEADING_END = regex.compile(r"(?<=[ \t])(?:#++|\{#[\w-]{1,80}\})" + _END)
_BULLET = regex.compile(r"[-*+•◦▪‣●][ \t]++(?=[^ \t])")
_TASK_BOX = regex.compile(r"\[[ xX]\] ")
_NUMBER = regex.compile(r"(?:\d{1,3}[.)]|[a-z]\))(?=[ \t])")
_ALERT = regex.compile(r"\[!([A-Za-z]{3,12})\]")
_BOLD = regex.compile(r"\*\*")
_FOOTNOTE = regex.compile(r"\[(\^[\w-]{1,30})\]")
_FOOTNOTE_TEXT = regex.compile(_FOOTNOTE.pattern + ":")
_DEFINITION = regex.compile(
    r"""\[([^\[\]\n]{1,100}+)\]:[ \t]*+<?(?:[a-z]{2,9}:|[#/.]|[\w-]{1,60}+[./]\w)\S*+"""
    r"""(?:[ \t]++["'(][^\n]{0,300}["')])?""" + _END
)
_GRID = r"[-=:|+ \t\r]*+"
_GRID_LINE = regex.compile(rf"[-=:|+]{_GRID}(?=\n)")
_DELIMITER_BELOW = regex.compile(
    rf"(?:[^\n.!?]|[.!?][^ \n]){{0,200}}+[.!?]?\n[ \t>]*+(?:\|[ :]*+-|:?-++:? *+\|){_GRID}\n"
)
_ROW_START = regex.compile(r"\|[ \t]")
_CELL_END = regex.compile(r"\|[ \t\r]*+(?=([^ \t\r]))")
_TICK_CELL = regex.compile(TICK + r"(?=[ \t\r]*+[|\n])")
_SENTENCE_END = regex.compile(r"(?:[.!?…:]|([。！？]))[\p{Pe}\p{Pf}\"'*_]*\s*\Z")

_TARGET = r"""\(\s{0,9}+(?:[^\s()]|\([^\s()]*+\))*+(?:\s++["'][^\n]{0,300}?["'])?\)"""
_LINK = regex.compile(
    rf"""(?<![A-Za-z0-9\]])(!?\[)
    ((?:[^\[\]]|\[[^\[\]]{{0,100}}+\](?:{_TARGET}|(?=[^(]))){{0,100}}+)
    \](?:{_TARGET}|\[([^\[\]:\n]{{0,50}}+)\])""",
    regex.VERBOSE,
)
_URL_TARGET = regex.compile(
    rf"\](?=\(\s{{0,9}}+(?:https?:|data:|[#/.]|[\w/-]{{1,80}}+\.\w)){_TARGET}"
)
_TICKS = regex.compile(r"`++(?=[^`])")
_CODE_REST = regex.compile(r"[^`\n]{0,200}+(?:\n[^`\n]{1,200}+)?(?=`)")
_PLAIN_LINES = re.compile(
    r"""(?:[ \t]*+(?:(?![a-z]\))[^\W\d_]|["'“‘„«(¿¡—])[^\[\]<&|\\`*\n\u2029]*+"""
    r"(?<!:)(?<![:\s]\s)\n|[ \t\r]*+\n)++"
)
"""Lines that have no markup, and do not change how the next is read."""
_ESCAPE = regex.compile(r"\\(?:([<>|&#])|\r?\n)")


class _Block(enum.Enum):
    NONE = enum.auto()
    PARAGRAPH = enum.auto()
    HEADING = enum.auto()
    ITEM = enum.auto()
    ROW = enum.auto()


class Markdown:
    """Each rule takes the markup at the cursor, and says whether there was any."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.at_line_start = True
        self._fence = ""  # The marks that opened the code block, while in one.
        self._in_indented_code = self._is_unindented_prose = False
        self._block = _Block.NONE
        self._line_offset = 0
        self._quote_depth = 0
        self._starts_bold = self._in_table = self._has_pipe = False
        self._ticks = 0  # Of the code span that may be open.
        self._link_ends: dict[int, int] = {}  # The length of the markup after each label.
        self._references: set[str] = set()
        self._definitions: set[str] = set()

    @property
    def in_code(self) -> bool:
        return bool(self._fence) or self._in_indented_code

    def line_start(self) -> None:
        scanner = self._scanner
        if scanner.strict and self._plain_lines():
            return
        if self._fence:
            self._code_line()
        elif not scanner.offset and (front := scanner.match(_FRONT_MATTER)):
            scanner.warn("markup_skipped", "front matter")
            scanner.skip(front.end())
        elif indent := (not self._quote_depth and scanner.match(_COMPARISON)) or scanner.match(
            _INDENT
        ):
            self._line(indent)
            self._quote_depth = indent[2].count(">")
        self.at_line_start = False

    def line_end(self) -> bool:
        scanner = self._scanner
        if self._fence:
            scanner.emit(Boundary.LINE)
        elif self._block is _Block.HEADING:
            self._start(_Block.NONE, Boundary.AFTER_HEADING)
        elif self._block is _Block.ROW:
            self._start(_Block.NONE, Boundary.ROW)
        elif self._block is _Block.PARAGRAPH and (end := _SENTENCE_END.search(scanner.tail)):
            width = _UNWRAPPED_CJK_LINE if end[1] else _UNWRAPPED_LINE
            if scanner.offset - self._line_offset > width:
                scanner.emit(Boundary.PARAGRAPH)
        scanner.read(scanner.at + 1)
        self.at_line_start, self._line_offset, self._has_pipe = True, scanner.offset, False
        return True

    def paragraph_end(self) -> bool:
        self._start(_Block.NONE, Boundary.PARAGRAPH, self._scanner.at + 1)
        return True

    def finish(self) -> None:
        # A text of one line, such as "3. Oktober", is not taken for a list.
        if self._block in (_Block.HEADING, _Block.ROW) or (
            self._block is _Block.ITEM and self._line_offset
        ):
            self._scanner.emit(Boundary.SENTENCE)
        if self._references - self._definitions:
            self._scanner.warn("markup_skipped", "the label of an undefined reference or footnote")

    def code_span(self) -> bool:
        """Read the rest of a code span as it is. Its end is awaited only if it holds markup."""
        if not self._ticks or not (rest := self._scanner.match(_CODE_REST)):
            return False
        self._scanner.read(rest.end())
        return True

    def ticks(self) -> bool:
        if match := self._scanner.match(_TICKS):
            count = len(match[0])
            self._ticks = 0 if count == self._ticks else self._ticks or count
            self._scanner.read(match.end())
        return bool(match)

    def link(self) -> bool:
        scanner = self._scanner
        if footnote := scanner.match(_FOOTNOTE):
            self._references.add(footnote[1].lower())
            scanner.skip(footnote.end())
            return True
        if not (link := scanner.match(_LINK)):
            return False
        if (reference := link[3]) is not None:
            if link[2].isdigit() or f"[{reference}]" in SOUND_TAGS:  # Citations: "[1][2]".
                return False
            self._references.add((reference or link[2]).lower())
        self._link_ends[scanner.offset + link.end(2) - scanner.at] = link.end() - link.end(2)
        scanner.skip(link.end(1))
        return True

    def link_end(self) -> bool:
        scanner = self._scanner
        if length := self._link_ends.pop(scanner.offset, 0):
            scanner.skip(scanner.at + length)
        elif target := scanner.match(_URL_TARGET):  # Its label was too long to wait for.
            scanner.read(scanner.at + 1)
            scanner.skip(target.end())
        else:
            return False
        return True

    def pipe(self) -> bool:
        scanner = self._scanner
        if self._block is not _Block.ROW:
            is_header = not self._has_pipe and scanner.match(_DELIMITER_BELOW)
            self._has_pipe = True
            if not is_header:
                return False
            self._block = _Block.ROW
        if cell := scanner.match(_CELL_END):
            tick = scanner.match(_TICK_CELL, cell.end())
            scanner.emit(Boundary.ROW if cell[1] == "\n" else Boundary.CELL)
            scanner.skip(cell.end())
            if tick:
                scanner.read_decoded(tick.end(), YES_OR_NO)
        return bool(cell)

    def escape(self) -> bool:
        scanner = self._scanner
        if not (escape := scanner.match(_ESCAPE)) or escape.end() > scanner.end:
            return False
        scanner.skip(scanner.at + 1)
        if escape[1]:
            scanner.read(escape.end())
        else:
            scanner.emit(Boundary.LINE)
        return True

    def heading_end(self) -> bool:
        if end := self._block is _Block.HEADING and self._scanner.match(_HEADING_END):
            self._scanner.skip(end.end())
        return bool(end)

    def _start(self, block: _Block, boundary: Boundary, at: int | None = None) -> None:
        self._block, self._ticks, self._starts_bold = block, 0, False
        self._in_table = self._in_table and boundary is Boundary.ROW
        self._scanner.emit(boundary)
        if at is not None:
            self._scanner.skip(at)

    def _plain_lines(self) -> bool:
        """Take many lines at once. This gives no boundaries, so it is only for checking a text."""
        scanner = self._scanner
        is_open = self.in_code or self._in_table or self._ticks or self._quote_depth
        if is_open or self._block not in (_Block.NONE, _Block.PARAGRAPH) or self._introduces_code():
            return False
        if not (lines := _PLAIN_LINES.match(scanner.text, scanner.at, scanner.end)):
            return False
        last_line = lines[0][lines[0].rfind("\n", 0, -1) + 1 :]
        self._block = _Block.NONE if last_line.isspace() else _Block.PARAGRAPH
        scanner.read(lines.end())
        self._line_offset, self._starts_bold = scanner.offset, False
        return True

    def _introduces_code(self) -> bool:
        """Scripts and books are indented too, so indented code must follow a colon."""
        return self._is_unindented_prose and self._scanner.tail.rstrip().endswith(":")

    def _line(self, indent: Match) -> None:
        is_blank, is_indented = indent[3] == "\n", len(indent[1].expandtabs(4)) >= 4
        may_start_code = is_indented and self._block is _Block.NONE and self._introduces_code()
        goes_on = self._in_indented_code and (is_indented or is_blank)
        is_prose = (goes_on and not is_blank) or not (
            self._leaf(indent) or self._item(indent.end())
        )
        if is_prose:
            self._prose(indent)
        self._in_indented_code = goes_on or (is_prose and may_start_code)
        if not is_blank:
            self._is_unindented_prose = is_prose and not indent[1].strip("\ufeff")

    def _code_line(self) -> None:
        scanner = self._scanner
        if (closing := scanner.match(_CLOSING_FENCE)) and closing[1].startswith(self._fence):
            self._fence = ""
            self._start(_Block.NONE, Boundary.PARAGRAPH, closing.end())
        elif indent := scanner.match(_INDENT if self._quote_depth else _CODE_INDENT):
            scanner.skip(indent.end())

    def _leaf(self, indent: Match) -> bool:
        """A line that is not running text."""
        scanner, at = self._scanner, indent.end()
        if indent[3] == "\n":
            self._start(_Block.NONE, Boundary.PARAGRAPH, at)
        elif indent[3].isalpha():
            return False
        elif (rule := scanner.match(_RULE, at)) and not self._opens_code(rule):
            is_underline = self._block is _Block.PARAGRAPH and rule[1] in "=-~^"
            self._start(_Block.NONE, Boundary.AFTER_HEADING if is_underline else Boundary.RULE)
            scanner.skip(rule.end())
        elif fence := scanner.match(_FENCE, at):
            self._fence = fence[1]
            self._start(_Block.NONE, Boundary.PARAGRAPH, fence.end())
        elif heading := scanner.match(_HEADING, at):
            self._start(_Block.HEADING, Boundary.BEFORE_HEADING, heading.end())
        else:
            return self._table_line(at) or self._bracketed_line(at)
        return True

    def _opens_code(self, rule: Match) -> bool:
        """Tildes may also be a rule, or underline a heading."""
        if rule[1] != "~" or (self._block is _Block.PARAGRAPH and len(rule[0].strip()) > 3):
            return False
        return " " not in rule[0].strip() and not self._scanner.match(_BLANK_NEXT, rule.end())

    def _table_line(self, at: int) -> bool:
        scanner = self._scanner
        if (grid := scanner.match(_GRID_LINE, at)) and _is_delimiter(grid[0]):
            self._start(_Block.NONE, Boundary.ROW, grid.end())
            self._in_table = True
        elif scanner.match(_ROW_START, at):
            self._start(_Block.ROW, Boundary.ROW, at + 1)
        else:
            return False
        return True

    def _bracketed_line(self, at: int) -> bool:
        scanner = self._scanner
        if note := scanner.match(_FOOTNOTE_TEXT, at):
            self._definitions.add(note[1].lower())
            self._start(_Block.ITEM, Boundary.PARAGRAPH, note.end())
        elif definition := scanner.match(_DEFINITION, at):
            self._definitions.add(definition[1].lower())
            scanner.skip(definition.end())
        elif alert := scanner.match(_ALERT, at):
            self._start(_Block.ITEM, Boundary.PARAGRAPH, alert.start(1))
            scanner.read(alert.end(1))
            self._start(_Block.NONE, Boundary.ITEM, alert.end())
        else:
            return False
        return True

    def _item(self, at: int) -> bool:
        scanner = self._scanner
        if bullet := scanner.match(_BULLET, at):
            box = scanner.match(_TASK_BOX, bullet.end())
            heading = scanner.match(_HEADING, bullet.end())
            self._start(_Block.ITEM, Boundary.ITEM, (box or heading or bullet).end())
        elif number := scanner.match(_NUMBER, at):
            self._start(_Block.ITEM, Boundary.ITEM, at)
            scanner.read(number.end() - 1)
            scanner.read_as(number.end(), ".")
        else:
            return False
        return True

    def _prose(self, indent: Match) -> None:
        scanner, first = self._scanner, indent[3]
        starts_bold = bool(scanner.match(_BOLD, indent.end()))
        after_bold_line = self._starts_bold and scanner.tail.rstrip(":\r\n ").endswith("**")
        ends_list = self._block is _Block.ITEM and not indent[1] and not indent[2]
        if self._in_table:
            self._start(_Block.ROW, Boundary.ROW)
        elif indent[2].count(">") > self._quote_depth or (ends_list and not first.islower()):
            self._start(_Block.PARAGRAPH, Boundary.PARAGRAPH)
        elif after_bold_line and not first.islower():
            self._start(_Block.PARAGRAPH, Boundary.ITEM)
        elif self._block is _Block.NONE:
            self._block = _Block.PARAGRAPH
        self._starts_bold = starts_bold
        scanner.skip(indent.end())


def _is_delimiter(line: str) -> bool:
    """The row under a table's header, or a border of a table drawn in ASCII."""
    if "+" in line:
        return "--" in line or "==" in line
    return "|" in line and ("-" in line or "=" in line)
