"""Language tags as clients write them, and the two scripts of Chinese."""

import functools
from collections.abc import Sequence
from enum import StrEnum

import opencc
from babel import Locale
from babel.core import get_global

from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import describe_unknown

CHINESE = ("zh", "yue")

_MAX_HINT_CHARACTERS = 2000

_NAMES: dict[str, str] = {
    code: name.lower() for code, name in Locale("en").languages.items() if "_" not in code
}
LANGUAGE_CODES = tuple(_NAMES)
_CODES = {name: code for code, name in _NAMES.items()}
# Names and codes in common use that the Unicode database has under others.
_CODES |= {"bengali": "bn", "mandarin": "zh", "cmn": "zh", "nb": "no", "fil": "tl"}
_converter = functools.cache(opencc.OpenCC)


class ChineseScript(StrEnum):
    """The values name OpenCC's conversions."""

    SIMPLIFIED = "t2s"
    TRADITIONAL = "s2tw"
    HONG_KONG = "s2hk"

    def convert(self, text: str) -> str:
        return str(_converter(self.value).convert(text))


_SCRIPTS = {
    "hans": ChineseScript.SIMPLIFIED,
    "hk": ChineseScript.HONG_KONG,
    "mo": ChineseScript.HONG_KONG,
    "hant": ChineseScript.TRADITIONAL,
    "tw": ChineseScript.TRADITIONAL,
    "cn": ChineseScript.SIMPLIFIED,
    "sg": ChineseScript.SIMPLIFIED,
}


def language_name(code: str) -> str:
    """Whisper has an obsolete code, `jw`, which only the aliases know."""
    return _NAMES.get(code) or _NAMES.get(get_global("language_aliases").get(code, code), code)


def without_auto(tags: Sequence[str]) -> list[str]:
    return [tag for tag in tags if tag.strip().lower() != "auto"]


def language_codes(tags: Sequence[str], known: Sequence[str], param: str) -> tuple[str, ...]:
    """Accepts codes in any case, tags such as `pt-BR`, and English names."""
    known = known or LANGUAGE_CODES  # A model that lists no languages accepts any.
    codes = []
    for tag in tags:
        code = _parse_code(tag, known)
        if code not in known:
            raise InvalidRequestError(describe_unknown("language", tag, sorted(known)), param=param)
        codes.append(code)
    return tuple(dict.fromkeys(codes))


def chinese_script(tags: Sequence[str], hints: str, param: str) -> ChineseScript:
    """The script that the tags ask for; else the one that the prompt is in; else Simplified."""
    asked = set()
    for tag in tags:
        if _parse_code(tag, CHINESE) in CHINESE:
            subtags = _subtags(tag)
            asked |= set([script for name, script in _SCRIPTS.items() if name in subtags][:1])
    if len(asked) > 1:
        raise InvalidRequestError(
            "Both scripts of Chinese sound alike, so only one can be asked for.", param=param
        )
    if asked:
        return asked.pop()
    hints = hints[-_MAX_HINT_CHARACTERS:]
    traditional = bool(hints) and ChineseScript.SIMPLIFIED.convert(hints) != hints
    return ChineseScript.TRADITIONAL if traditional else ChineseScript.SIMPLIFIED


def _subtags(tag: str) -> list[str]:
    return tag.strip().lower().replace("_", "-").split("-")


def _parse_code(tag: str, known: Sequence[str]) -> str:
    code = _subtags(tag)[0]
    if code in known:
        return code
    return _CODES.get(code) or str(get_global("language_aliases").get(code, code))
