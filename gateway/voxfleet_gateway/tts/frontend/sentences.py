"""Sentence boundary detection for streaming text.

Every rule waits for the character that decides it, so a boundary found in a prefix of a text is
also the first boundary in the whole text. The result therefore does not depend on how text arrives.
"""

import regex

from voxfleet_gateway.tts.frontend.languages import STOP_WORDS
from voxfleet_shared.text import AMBIGUOUS_TITLES, TITLES

_LEADING_ABBREVIATIONS = """
    Mx Messrs Rev Hon Gen Col Maj Capt Lt Sgt Gov Sen Rep Pres Mt Ft vs cf viz
    e.g i.e E.g I.e approx Hr Fr Nr bzw ca vgl ggf inkl z.B Mme Mlle MM Srta Dra Sig Dott
    ул им гр проф стр тов डॉ
"""
_TRAILING_ABBREVIATIONS = "Jr Inc Ltd Co Corp Bros Ave Blvd Rd Dept Ph.D al etc"
_ABBREVIATIONS_BEFORE_NUMBERS = """
    No Nos Fig fig Eq Vol vol Ch Sec Art pp ext Tel Rs
    Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec
"""
_OPENING_WORDS = "The This That These There Then It He She We They You But And However What How"

_BLANK = r"[^\S\n]*+"
_BULLET = r"(?:[-*+•]|\d{1,3}[.)])[ \t]"
_CLOSERS = r"""\p{Pe}\p{Pf}"'*_~`\p{Cf}"""

_END = regex.compile(
    rf"""
    # Scripts with marks of their own need no space after them.
    [\p{{Sentence_Terminal}}--[.!?]] (?<!\d．) [\p{{Sentence_Terminal}}{_CLOSERS}]*+ (?=.)
    | (?<=\p{{Han}}) [!?]++ [{_CLOSERS}]*+ (?=\p{{Han}})
    | (?<=\p{{Han}}) \. (?=\p{{Han}})

    | [!?] (?=\s++ [^»!?])
    | [.!?…] (?![\w.!?])
      (?<! \b\L<leading>\. )
      (?<! (?:^|[\n:]) [\s*\#]* \d{{1,3}}\. )  # The number of a list item.
      (?<! \b(?:(?<!I[ ])[Aa]m|[Ii]m|vom|zu[mr]|[Dd]e[mnrs]) [ ] \d\d?\. )  # A German ordinal.
      (?! (?<=\b\L<before_numbers>\.) \s*+ (?:\d|\Z) )
      # An initial or an abbreviation ends a sentence only if a new one plainly begins.
      (?: (?<! (?:(?<![\w'’°])[\p{{Cased}}]|\b\L<trailing>) \. ) | (?=\s++ \L<opening> \W) )
      (?: [{_CLOSERS}\p{{Pi}}\p{{So}}\ufe0f] | \s» )*+
      (?= {_BLANK} \n | \s++ [^\p{{Ll}}.] )

    # Blank lines, list items, headings and table rows. Most line breaks are only wrapping.
    | \S (?=\s) (?:
        (?= {_BLANK} \n {_BLANK} (?: \n | {_BULLET} | \#{{1,6}}[ ] | \| | ``` ) | \u2029 )
      | (?= {_BLANK} \n ) (?<= (?:^|\n) \#{{1,6}}[ ] [^\n]* )
      | (?= {_BLANK} \n [^\s\p{{Ll}}] ) (?<= (?:^|\n) [ ]* {_BULLET} [^\n]* )
      | (?<=\d) (?= {_BLANK} \n {_BLANK} \d )  # Or two numbers would run into one.
      # A line too short to have been wrapped is a heading, unless it plainly goes on.
      | (?= {_BLANK} \n {_BLANK} ["“]? [\p{{Lu}}\d] ) (?<= [\w:)] ) (?<! \b\L<common> )
        (?<= (?:^|\n[ ]*) [\p{{Lu}}\d] [^\n]{{0,29}} )
      | (?= {_BLANK} \n ) (?<= (?:^|\n) 第 \w{{1,6}} [章节節回] (?:[ ：][^\n]{{0,20}})? )
    )
    """,
    regex.VERBOSE | regex.DOTALL | regex.V1,
    leading=[*TITLES, *_LEADING_ABBREVIATIONS.split()],
    trailing=[*AMBIGUOUS_TITLES, *_TRAILING_ABBREVIATIONS.split()],
    before_numbers=_ABBREVIATIONS_BEFORE_NUMBERS.split(),
    common=STOP_WORDS["en"],
    opening=_OPENING_WORDS.split(),
)


def sentence_end(text: str) -> int | None:
    """The end of the first sentence, if no text that follows could move it."""
    end = _END.search(text)
    return end.end() if end else None
