"""What is written but not spoken, in any language: light Markdown, emoji and control codes."""

import regex

from voxfleet_gateway.tts.frontend.draft import WORD_CHARACTER, Reading, Rule, as_written


def _rule(pattern: str, reading: Reading) -> Rule:
    return Rule(regex.compile(pattern, regex.V1 | regex.MULTILINE), reading)


# Printable ASCII, less the marks that enclose an address.
_IN_ADDRESS = r"[[!-~]--[<>()\[\]\"*`]]"

RULES = [
    _rule(r"\x1b\[[\d;]{0,24}m", ""),  # A terminal's colours.
    # A link keeps its label. Its target may run on past the text in view.
    _rule(r"!?\[(?=[^\[\]]*\]\()", ""),
    _rule(r"\]\((?:[^\s()]|\([^\s()]*\))*+(?: \"[^\"]*\")?(?:\)|\Z)", ""),
    _rule(rf"(?:https?://|www\.){_IN_ADDRESS}+(?<![.,;:!?'_])", as_written),
    _rule(r"(?a)\b(?<![.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+", as_written),
    _rule(r"^[ \t]*(?:(?:#{1,6}|[-*+•>])[ \t]+)+(?:\[[ x]\] )?|^[ \t]*```[\w+-]*$", ""),
    _rule(r"(?<=^[ \t]*\|.*|^[ \t]*)\|", " "),
    _rule(r"(?<=\d ?)\*+(?= ?\d)(?<!\d\*\*(?= )| \*\*(?=\d))", as_written),
    _rule(rf"(?<!{WORD_CHARACTER})[*_]+|[*_]++(?!{WORD_CHARACTER})|\*\*+|`+|~~", ""),
    _rule(r"(?:[\p{Emoji}--[\p{ASCII}©®™‼⁉]][\ufe0f\u200d]*)+", " "),
    # Joiners are kept, being part of the spelling in Persian and the scripts of India.
    _rule(r"[[\p{Cc}\p{Cf}\p{Cs}\p{Co}\ufe0f\u20e3]--[\s\u200c\u200d]]+", ""),
]
