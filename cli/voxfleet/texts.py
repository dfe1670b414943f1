"""Reads the text for `voxfleet speak` and `align`. The gateway reads any markup in it."""

import re
import sys
from pathlib import Path

import webencodings
from bs4 import BeautifulSoup, Comment, Tag
from bs4.dammit import EncodingDetector

from voxfleet_gateway.schemas.alignment import AlignmentForm
from voxfleet_gateway.schemas.fields import MAX_SPEECH_CHARS
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError, SetupError

_MAX_FILE_MB = 50
_PAGE_SUFFIXES = (".html", ".htm", ".xhtml")
_PAGE_START = re.compile(rb"(?i)\W*(?:\?xml[^>]*>\W*)?(?:doctype html|html[\s>])")
_UNSPOKEN = ("script", "style", "link", "meta")
_STYLING = ("abbr", "b", "cite", "em", "font", "i", "mark", "small", "span", "tt", "u")
_SSML = ("break", "phoneme", "prosody", "say-as", "sub", "voice")
_READ_ATTRIBUTES = ("alt", "aria-hidden", "hidden", "start", "value")
_READ_CLASSES = ("headerlink", "mw-editsection", "reference")
_NEWLINE = re.compile(r"\r\n?")
_INDENT = re.compile(r"\n[ \t]+")
_HIDING_STYLE = re.compile(r"(?i)display\s*:\s*none")


def read_text(text: str | None, file: Path | None, normalize: bool) -> str:
    """`text` if it is given, and otherwise the file or standard input."""
    name = file or "the text"
    data = _read_bytes(file) if text is None else text.encode(errors="surrogateescape")
    is_page = text is None and (
        (file and file.suffix.lower() in _PAGE_SUFFIXES) or _PAGE_START.match(data, 0, 1024)
    )
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) if is_page else None
    # As in a browser, a page whose declaration can be read as ASCII is not UTF-16.
    label = declared if declared and not declared.startswith("utf-16") else "utf-8"
    decoded = _NEWLINE.sub("\n", _decode(data, name, label, bool(declared)))
    if is_page and normalize and len(decoded) > MAX_SPEECH_CHARS:
        decoded = _shrink_page(decoded)
    if len(decoded) > MAX_SPEECH_CHARS:
        limit = f"and may have {MAX_SPEECH_CHARS:,}; split it"
        raise SetupError(f"{name} has {len(decoded):,} characters to read, {limit}")
    return decoded


def read_script(file: Path | None) -> str:
    """Checked as a gateway would. Its line endings stay, so that offsets into it are right."""
    name = file or "the text"
    script = _decode(_read_bytes(file), name)
    try:
        return AlignmentForm.parse({"text": script}).text
    except InvalidRequestError as error:
        raise SetupError(f"{name}: {error.message}") from None


def _decode(data: bytes, name: Path | str, label: str = "utf-8", is_declared: bool = False) -> str:
    try:
        decoded: str = webencodings.decode(data, label, errors="strict")[0]
    except LookupError:
        raise SetupError(f"{name} declares the unknown charset {label!r}") from None
    except UnicodeError:
        wanted = f"{label}, as it declares" if is_declared else "UTF-8 or UTF-16"
        raise SetupError(f"{name} is not {wanted}") from None
    return decoded


def _read_bytes(file: Path | None) -> bytes:
    try:
        with file.open("rb") if file else sys.stdin.buffer as source:
            data = source.read(_MAX_FILE_MB * MB + 1)
    except OSError as error:
        raise SetupError(f"cannot read {file or 'standard input'}: {error.strerror}") from None
    if len(data) > _MAX_FILE_MB * MB:
        raise SetupError(f"{file or 'the text'} is larger than {_MAX_FILE_MB} MB")
    return data


def _shrink_page(page: str) -> str:
    """Remove what is never spoken, which is most of a saved page."""
    soup = BeautifulSoup(page, "html.parser")
    for node in list(soup.descendants):
        if isinstance(node, Comment):
            node.replace_with("")
        elif isinstance(node, Tag):
            _shrink_element(node)
    return _INDENT.sub("\n", str(soup))


def _shrink_element(tag: Tag) -> None:
    if tag.name in _UNSPOKEN or (tag.name == "svg" and not tag.get_text(strip=True)):
        tag.extract()
    elif tag.name not in _SSML:
        classes = [name for name in tag.get_attribute_list("class") if name in _READ_CLASSES]
        is_hidden = _HIDING_STYLE.search(str(tag.get("style", "")))
        tag.attrs = {name: tag[name] for name in _READ_ATTRIBUTES if name in tag.attrs}
        if classes:
            tag["class"] = " ".join(classes)
        if is_hidden:
            tag["hidden"] = ""
        tag.hidden = tag.name in _STYLING and not tag.attrs  # Only its content is then written.
