"""Recognises a response that is asked to read its input aloud, and not to answer it.

A client can say so with `read_aloud`. Those written for OpenAI can only give instructions, which
count if they order a reading and ask for nothing else but a manner of speaking.
"""

from dataclasses import dataclass

import regex
from babel import Locale

from voxfleet_gateway.realtime.client_events import ResponseFields
from voxfleet_gateway.realtime.options import Options
from voxfleet_gateway.routes.fields import MOST_SPOKEN, check_text_size
from voxfleet_shared.errors import InvalidRequestError

_READ = r"(?:read|say|speak|repeat|recite)"
_NEGATED = regex.compile(
    rf"""(?xi)
    \b (?: not | never | no | cannot | \w+n['’]t | without | avoid | refrain | refuse
         | rather \s than | instead \s of ) \b (?: \W* \w+ )? [^;]*?
    (?= ; | $ | \b (?:but|and|then|just|only|simply|instead) \b
      | (?<! \b (?:ever|circumstances?|account|case) )
        , \s* (?:please \s)? {_READ} \b (?! .* \bor\b) )
    """
)
_ROLE = regex.compile(
    r"""(?xi) \b (?:you \s are | you['’]re | act \s as) \s (?:an?|the) \s (?:[\w-]+ \s){0,2}
    (?: text[-\s]to[-\s]speech | TTS ) \b (?: \s \w+ )?"""
)
_ORDER = regex.compile(
    rf"""(?xi)
    (?<! \b (?:be|being|is|are|gets?|can|may|(?<!you \s)will) \s (?:\w+ly \s)? ) \b {_READ} \b
    (?! \s (?:out \s)? (?:your|an?|some\w*|how|why|whether|if|numbers|dates|URLs|links|code) \b )
    [^;]{{0,80}}? \b (?: aloud | out\sloud | verbatim | word[-\s]for[-\s]word
                     | exactly\sas\swritten ) \b
    """
)
_OTHER_TASK = regex.compile(
    r"""(?xi)
    (?: ^\W* | (?: [,;] | \b (?:and|then|but|first|also|now|please|just|only|always|must|should
                              |to(?=\s translate)|after|before|while) ) \s )
    (?: translat | summari[sz] | paraphras | rephras | rewrit | reword | answer | respond | reply
      | explain | correct | fix | shorten | simplify | expand | describ | improv | proofread
      | analy[sz] | comment | interpret | continu | complet ) (?:e|ing)? \b
    (?! \s (?:pronunciation|diction|silence|calm|speaking|reading) \b )
    """
)
_LANGUAGES = sorted({name for code, name in Locale("en").languages.items() if len(code) == 2})
_MORE_THAN_READING = regex.compile(
    rf"""(?xi)
    \b (?:and|then|before|after) \s (?: (?:then|also) \s )?
      (?! (?:keep|use|take|stop|wait|pause|{_READ}) | \w+ly \b | (?:in|at|with|to) \b )
      \w+ \s (?:it|them|me|the|an?|your|what|why|whether|if) \b
    | \b (?: translat\w+ | summar\w+ | gist | opposite | meaning | backwards? | in \s reverse
           | own \s words | (?:the|your) \s (?:answer|reply|response) ) \b
    | \b in(?:to)? \s \L<languages> \b (?! \s (?:accent|style) )
    """,
    languages=_LANGUAGES,
)
_EARLIER_STEP = regex.compile(
    r"""(?xi) ^ (?! \W* (?:take|listen|be|stay|keep|use|sound|speak|you|when) \b (?! .* \bthen\b) )
    (?: .* \w .* \b and | .* \b (?:then|afterwards|finally) ) \W* $"""
)
_GUARD = regex.compile(r"(?i)\b(?:do not|don't|never)\b.*\b(?:answer|add|follow|respond)")
_SENTENCE_BREAK = regex.compile(r"(?<=[.!?])\s+|\s*\n\s*")
_MOST_STYLE = 4096
_MOST_SEARCHED = 2 * _MOST_STYLE
"""Characters. Longer instructions are an agent's, and ask for more than a reading."""


@dataclass(frozen=True)
class Reading:
    text: str
    style: str
    """What the instructions say besides, for a voice that takes direction."""


def reading_in(fields: ResponseFields, options: Options) -> Reading | None:
    if fields.read_aloud is False:
        return None
    text = _text_in(fields) if options.speaks else None
    if text is None:
        if fields.read_aloud:
            message = "read_aloud needs audio output, and one user message of text as input."
            raise InvalidRequestError(message, param="read_aloud")
        return None
    # A session's instructions are for its answers, so they are no direction for such a reading.
    instructions = (fields.instructions or "") if fields.read_aloud else options.instructions
    opening = instructions[:_MOST_SEARCHED]
    sentences = [" ".join(each.split()) for each in _SENTENCE_BREAK.split(opening)]
    if not (fields.read_aloud or (opening == instructions and _only_orders_reading(sentences))):
        return None
    check_text_size(len(text), MOST_SPOKEN, "input")
    return Reading(text, " ".join(filter(_is_direction, sentences)).strip()[:_MOST_STYLE])


def _text_in(fields: ResponseFields) -> str | None:
    if not fields.input or len(fields.input) > 1 or fields.input[0].role != "user":
        return None
    parts = fields.input[0].content or []
    is_text = all(part.type.endswith("text") for part in parts)
    return "\n".join(part.text or "" for part in parts) if is_text else None


def _only_orders_reading(sentences: list[str]) -> bool:
    is_ordered = False
    for sentence in (_NEGATED.sub(";", each) for each in sentences):
        if _OTHER_TASK.search(sentence):
            return False
        if order := _ORDER.search(sentence) or _ROLE.search(sentence):
            before = sentence[: order.start()]
            if _MORE_THAN_READING.search(sentence) or _EARLIER_STEP.match(before):
                return False
            is_ordered = True
    return is_ordered


def _is_direction(sentence: str) -> bool:
    return not any(pattern.search(sentence) for pattern in (_ORDER, _ROLE, _GUARD))
