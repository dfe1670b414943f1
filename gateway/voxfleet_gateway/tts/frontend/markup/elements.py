"""HTML: which angle brackets are tags, and what each element means to a listener."""

import functools

import regex

from voxfleet_gateway.tts.frontend.markup.controls import Controls
from voxfleet_gateway.tts.frontend.markup.events import TICK, YES_OR_NO, Boundary, ModelTag
from voxfleet_gateway.tts.frontend.markup.scanner import ENTITY, Pattern, Scanner, decode
from voxfleet_gateway.tts.frontend.markup.tags import IN_PAGE, IN_PROSE, Tag, match_tag


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_HEADINGS = _names("h1 h2 h3 h4 h5 h6")
_DOCUMENTS = _names("html head body")
_PARAGRAPHS = _names("""
    address article aside blockquote center details dialog dl fieldset figure footer form header
    hgroup main menu nav ol p pre section table ul
""")
_BLOCKS = {
    **dict.fromkeys(_PARAGRAPHS | _DOCUMENTS, Boundary.PARAGRAPH),
    **dict.fromkeys(_names("caption dd div dt figcaption legend li option summary"), Boundary.ITEM),
    **dict.fromkeys(_names("tbody tfoot thead tr"), Boundary.ROW),
    **dict.fromkeys(_names("td th"), Boundary.CELL),
    **dict.fromkeys(_HEADINGS, Boundary.BEFORE_HEADING),
    "hr": Boundary.RULE,
}
_WITHIN_WORDS = _names("""
    a abbr acronym b bdi bdo big cite code data dfn em font i kbd mark nobr q rb ruby samp small
    span strong sub sup time tt u var wbr
""")
_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_OPTIONAL_END = _names("dd dt li option p tbody td tfoot th thead tr")
_RAW = _names("script style")
"""Their content is not HTML, and is not text."""
_NOT_SHOWN = _names("annotation audio canvas iframe noscript rp rt svg template video")
_OTHERS = _names("""
    button colgroup del ins label map math object optgroup output picture s select strike textarea
    title
""")
_MODEL_TAGS = _names("strong laughter")
_SSML = _names("break emphasis lang phoneme prosody say-as speak voice")
_SSML_VENDORS = ("amazon:", "google:", "mstts:")
_SSML_NOT_SPOKEN = _names("desc metadata")
_KNOWN = frozenset(_BLOCKS).union(_WITHIN_WORDS, _VOID, _RAW, _NOT_SHOWN, _OTHERS, _SSML)
_UNMISTAKABLE = _HEADINGS.union(
    _MODEL_TAGS,
    _names("a b blockquote br break div em hr i li ol p pre span speak sub sup td th tr u ul wbr"),
)
"""Others could be placeholders, as in "copy <source> <output>"."""
_UNSPOKEN_CLASSES = _names("headerlink mw-editsection")

_ADDRESS = regex.compile(
    r"(?a)<((?:https?://|mailto:)[^\s<>]{1,2048}+|[\w.+-]{1,64}+@[\w.-]{1,255}+)>"
)
_DECLARATION = regex.compile(
    r"(?i)<(?:!doctype\s|\?xml[\s-])[^<>]{0,512}+>|<!\[(?:end)?if[^<>]{0,99}+>"
)
_COMMENT, _COMMENT_END = regex.compile(r"<!--"), regex.compile(r"--!?>")
_CDATA, _CDATA_END = regex.compile(r"<!\[CDATA\["), regex.compile(r"\]\]>")
_BROKEN_SSML = regex.compile(r"<(break|phoneme|prosody|say-as|voice)\s{1,9}[\w-]{1,12}=")
_CUT_TAG = regex.compile(r"</?[a-z][^<>]*+\Z")
_PERMALINK = regex.compile(r"\s?(?:[¶#§]|&para;)</a>")
_LEGACY_ENTITY = regex.compile(r"&(?:amp|copy|gt|lt|nbsp|quot|reg)(?=[^\w;=])")
_BLANK_LINE = regex.compile(r"\n[ \t\r]*+\n")
_SPACES = regex.compile(r"[ \t\r]*")
_ANOTHER_TAG = regex.compile(r"\s*+<")
_AFTER_BREAK = regex.compile(r"(?i)\s*+<(?:(br)|/(?:p|li|t[dh]|div|h\d))[\s/>]")
_EXPONENT = regex.compile(r"(?i)([-−+]?[0-9]{1,6}|n)</sup>")
_SUFFIX = regex.compile(r"(?:st|nd|rd|th|e|er|re|ème|[oaºª®™])</")
_SUPERSCRIPTS = str.maketrans("0123456789-−+nN", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺ⁿⁿ")
_NO_DISPLAY = regex.compile(r"(?i)display\s*:\s*none")
_TICK_CELL = regex.compile(TICK + r"(?=\s*+</?t[dr])")
_INTEGER = regex.compile(r"[0-9]{1,9}")


class Elements:
    def __init__(self, scanner: Scanner, controls: Controls) -> None:
        self._scanner, self._controls = scanner, controls
        self._in_page = self._in_ssml = self._in_pre = False
        self.in_code = False
        self._open_blocks = 0
        self._unknown: set[str] = set()  # Unknown elements whose start was taken for a tag.
        self._hidden, self._hidden_depth = "", 0
        self._lists: list[int | None] = []  # Each open list's next number, if it has numbers.
        self._link_end = -1

    @property
    def is_active(self) -> bool:
        """Whether tags give the layout here, so that line breaks and Markdown do not."""
        return self._in_document or self._in_pre or self._open_blocks > 0 or bool(self._hidden)

    @property
    def _in_document(self) -> bool:
        return self._in_page or self._in_ssml

    def angle_bracket(self) -> bool:
        """Take the markup at the cursor, if it is any."""
        scanner = self._scanner
        if address := scanner.match(_ADDRESS):
            self._read_between(*address.span(1), address.end())
        elif declaration := scanner.match(_DECLARATION):
            self._in_page = self._in_page or "html" in declaration[0].lower()
            scanner.skip(declaration.end())
        elif scanner.match(_COMMENT):
            return self._skip_to(_COMMENT_END, scanner.at + 2, "comment")
        elif (start := scanner.match(_CDATA)) and (end := scanner.find(_CDATA_END, start.end())):
            self._read_between(start.end(), *end.span())
        elif tag := match_tag(scanner, IN_PAGE if self._in_page else IN_PROSE):
            return self._tag(tag)
        elif self._in_page and scanner.closing and scanner.match(_CUT_TAG):
            scanner.warn("markup_skipped", "all that follows an unclosed tag")
            scanner.skip(scanner.end)
        else:
            if broken := scanner.match(_BROKEN_SSML):
                scanner.refuse(f"A <{broken[1]}> tag is malformed: check its quotes and its '>'.")
            return False
        return True

    def entity(self) -> bool:
        scanner = self._scanner
        match = scanner.match(ENTITY) or (self.is_active and scanner.match(_LEGACY_ENTITY))
        if not match or (text := decode(match[0])) is None:
            return False
        scanner.read_as(match.end(), text)
        return True

    def white_space(self) -> bool:
        scanner = self._scanner
        is_line_end = scanner.text[scanner.at] == "\n"
        if is_line_end and self._in_pre:
            scanner.emit(Boundary.LINE)
        elif is_line_end and not (self._in_document or self._hidden) and scanner.match(_BLANK_LINE):
            self._open_blocks, self.in_code = 0, False  # As in CommonMark, Markdown resumes.
            return True
        if scanner.text[scanner.at - 1] not in " \t\r\n":
            scanner.read_as(scanner.at + 1, " ")
        else:
            spaces = _SPACES.match(scanner.text, scanner.at + 1)
            scanner.skip(spaces.end() if spaces else scanner.at + 1)
        return True

    def _tag(self, tag: Tag) -> bool:
        if tag.name in _RAW and not (tag.is_end or tag.is_empty):
            return self._skip_to(_end_tag(tag.name), tag.end, tag.name)
        if tag.name == "title" and self._in_page and not (tag.is_end or tag.is_empty):
            return self._skip_to(_end_tag(tag.name), tag.end, tag.name)
        if not self._is_markup(tag):
            return False
        if self._hidden and self._stays_hidden(tag):
            self._scanner.skip(tag.end)
        elif tag.name in _MODEL_TAGS and not _is_hidden(tag):
            self._scanner.emit(ModelTag(f"<{'/' * tag.is_end}{tag.name}>", self._scanner.offset))
            self._scanner.skip(tag.end)
        elif self._is_ssml(tag):
            self._controls.ssml_tag(tag)
            self._in_ssml = not tag.is_end if tag.name == "speak" else self._in_ssml
            if tag.name in _SSML_NOT_SPOKEN:
                self._hide(tag)
        else:
            self._element(tag)
        if tag.name not in _KNOWN:
            self._unknown.add(tag.name)
        return True

    def _is_markup(self, tag: Tag) -> bool:
        """False for prose such as "List<String>" or "run <command>"."""
        name, written = tag.name, tag.written_name
        if tag.attributes or tag.is_empty or name.startswith(_SSML_VENDORS):
            return True
        if name in self._unknown or (
            written == name and (name in _UNMISTAKABLE or self._in_document)
        ):
            return True
        if name not in _KNOWN or written not in (name, name.upper()):
            return self._in_document and (tag.is_end or self._is_closed(tag))
        if tag.is_end or self.is_active or (name in _UNMISTAKABLE and len(name) > 1):
            return True
        scanner = self._scanner
        starts_line = scanner.text[scanner.at - 1] == "\n"
        if name in _BLOCKS and (starts_line or scanner.match(_ANOTHER_TAG, tag.end)):
            return True
        return self._is_closed(tag)

    def _is_closed(self, tag: Tag) -> bool:
        pattern = _end_tag_nearby(tag.name) if tag.name in _KNOWN else _end_tag_nearby(r"\w+")
        return bool(self._scanner.match(pattern, tag.end))

    def _is_ssml(self, tag: Tag) -> bool:
        if self._in_ssml or tag.name in _SSML or tag.name.startswith(_SSML_VENDORS):
            return True
        return {"sub": "alias", "mark": "name"}.get(tag.name) in tag.attributes

    def _element(self, tag: Tag) -> None:
        scanner, name = self._scanner, tag.name
        if name == "br":
            following = scanner.match(_AFTER_BREAK, tag.end)
            if not following or following[1]:
                scanner.emit(Boundary.PARAGRAPH if following else Boundary.LINE)
        elif name in ("sup", "sub") and not tag.is_end:
            self._script(tag)
        elif not tag.is_end and (
            _is_hidden(tag) or (name == "a" and scanner.match(_PERMALINK, tag.end))
        ):
            self._hide(tag)
        elif name in _BLOCKS:
            self._block(tag)
        elif name not in _WITHIN_WORDS or (name == "a" and scanner.offset == self._link_end):
            scanner.imply(" ")
            if name == "img" and tag.attributes.get("alt"):
                scanner.skip(tag.value_spans["alt"][0])
                scanner.read_decoded(tag.value_spans["alt"][1])
                scanner.imply(" ")
        scanner.skip(max(scanner.at, tag.end))
        if name == "code":
            self.in_code = self._in_pre or not tag.is_end
        elif name == "a" and tag.is_end:
            self._link_end = scanner.offset

    def _block(self, tag: Tag) -> None:
        name, scanner = tag.name, self._scanner
        boundary = _BLOCKS[name]
        tick = name == "td" and not tag.is_end and scanner.match(_TICK_CELL, tag.end)
        if name in ("ol", "ul", "menu"):
            if not tag.is_end:
                self._lists.append(_integer(tag, "start", 1) if name == "ol" else None)
            if len(self._lists) > 1:
                boundary = Boundary.ITEM
            if tag.is_end:
                del self._lists[-1:]
        if not (tag.is_end and boundary is Boundary.CELL):  # The last cell ends as its row does.
            scanner.emit(Boundary.AFTER_HEADING if tag.is_end and name in _HEADINGS else boundary)
        if name == "li":
            self._number_item(tag)
        elif tick:
            scanner.skip(tag.end)
            scanner.read_decoded(tick.end(), YES_OR_NO)
        if name not in _VOID and not tag.is_empty:
            self._open_blocks = max(0, self._open_blocks + (-1 if tag.is_end else 1))
        if name in _DOCUMENTS:
            self._in_page = not (tag.is_end and name == "html")
        self._in_pre = not tag.is_end if name == "pre" else self._in_pre
        self.in_code = self._in_pre

    def _number_item(self, tag: Tag) -> None:
        self._scanner.prefix = ""
        if not tag.is_end and self._lists and (number := self._lists[-1]) is not None:
            number = _integer(tag, "value", number)
            self._scanner.prefix, self._lists[-1] = f"{number}. ", number + 1

    def _script(self, tag: Tag) -> None:
        """Keep a superscript or subscript from joining the number before it."""
        scanner, before = self._scanner, self._scanner.tail[-1:]
        power = scanner.match(_EXPONENT, tag.end)
        if tag.name == "sub":
            if before.isdigit():
                scanner.imply(" ")
        elif power and (before.isalnum() or before == ")"):
            scanner.skip(tag.end)
            for character in power[1].translate(_SUPERSCRIPTS):
                scanner.read_as(scanner.at + 1, character)
        elif not scanner.match(_SUFFIX, tag.end):
            scanner.imply(" ")
            is_footnote = power and before in tuple('.,;:!?"”')
            if is_footnote or "reference" in tag.attributes.get("class", "") or _is_hidden(tag):
                self._hide(tag)

    def _hide(self, tag: Tag) -> None:
        if not (tag.is_end or tag.is_empty or tag.name in _VOID):
            self._hidden, self._hidden_depth, self._scanner.is_hidden = tag.name, 1, True

    def _stays_hidden(self, tag: Tag) -> bool:
        """Follow the hidden element to its end, and say whether this tag is a part of it."""
        if tag.name == self._hidden and not tag.is_empty:
            self._hidden_depth += -1 if tag.is_end else 1
        is_implied_end = self._hidden in _OPTIONAL_END and tag.name in _BLOCKS
        if is_implied_end or not self._hidden_depth:
            self._hidden, self._scanner.is_hidden = "", False
        return not is_implied_end

    def _skip_to(self, end: Pattern, at: int, name: str) -> bool:
        """Skip a comment or the like. If it has no end, only a whole page is taken at its word."""
        scanner = self._scanner
        if match := scanner.find(end, at):
            scanner.skip(match.end())
        elif self._in_page and name != "title":
            scanner.warn("markup_skipped", f"all that follows an unclosed {name}")
            scanner.skip(scanner.end)
        elif self._in_page:
            scanner.skip(at)
        return bool(match) or self._in_page

    def _read_between(self, start: int, end: int, after: int) -> None:
        self._scanner.skip(start)
        self._scanner.read(end)
        self._scanner.skip(after)


@functools.cache
def _end_tag(name: str) -> Pattern:
    return regex.compile(rf"(?i)</{name}\s{{0,40}}>")


@functools.cache
def _end_tag_nearby(name: str) -> Pattern:
    return regex.compile(rf"(?is).{{0,300}}?</{name}>")


def _is_hidden(tag: Tag) -> bool:
    attributes = tag.attributes
    return (
        tag.name in _NOT_SHOWN
        or attributes.get("hidden", "until-found") != "until-found"
        or attributes.get("aria-hidden") == "true"
        or bool(_NO_DISPLAY.search(attributes.get("style", "")))
        or not _UNSPOKEN_CLASSES.isdisjoint(attributes.get("class", "").split())
    ) and tag.name not in _DOCUMENTS


def _integer(tag: Tag, attribute: str, default: int) -> int:
    value = tag.attributes.get(attribute, "")
    return int(value) if _INTEGER.fullmatch(value) else default
