"""Recognises a `response.create` that asks for text-to-speech, and not for an answer.

A client can say so with `read_aloud`. Those written for OpenAI can only give instructions, which
count if they order a reading and ask for nothing else but a manner of speaking.
"""

import regex
from babel import Locale

from voxfleet_gateway.schemas.fields import MAX_SPEECH_CHARS, check_text_size
from voxfleet_gateway.schemas.realtime_events import ResponseFields
from voxfleet_gateway.schemas.realtime_options import SessionOptions
from voxfleet_gateway.session.config import ReadAloud
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS, guess_language
from voxfleet_shared.errors import InvalidRequestError

_READ = r"(?:read|say|speak|repeat|recite)"
_NEGATED = regex.compile(
    rf"""(?xi)
    \b (?: not | never | no | cannot | \w+n['’]t | without | avoid | refrain | refuse
         | rather \s than | instead \s of ) \b (?: \W* \w+ )? [^;:]*?
    (?= [;:] | $ | \b (?:but|and|then|just|only|simply|instead) \b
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
_NO_ANSWER = regex.compile(
    r"(?i)\b(?:do not|don't|never)\b[^.]{0,200}\b(?:answer|add|follow|respond)"
)
_REWRITING = regex.compile(
    r"""(?xi) \b (?: (?:translat|summari[sz]|paraphras|rephras|rewrit) (?:e|ing|ion)
                  | summary | reword | proofread ) \b"""
)
_OTHER_OBJECT = regex.compile(
    r"""(?xi) \b (?: gist | opposite | meaning | backwards? | in \s reverse | own \s words
                  | (?:the|your) \s (?:answer|reply|response|result|solution) ) \b"""
)
_MANNER_VERB = rf"""(?: {_READ} | keep | use | take | stop | wait | pause | listen | be | stay | act
    | pronounce | emphasi[sz]e | stress | deliver | articulate | enunciate | spell | narrate
    | whisper | maintain | adopt | match | imagine | skip | ignore | treat | preserve | vary
    | slow )"""
_OTHER_STEP = regex.compile(
    rf"""(?xi)
    (?: ^ \W{{0,8}} | [,;] \s | \b (?:and|then|first|also|now|please|before|after|you|is \s to) \s )
    (?: (?! (?: {_MANNER_VERB} | \w+ly | in | at | with | to | like | as | for | if | when | of | on
              | and | then | but | after | before | are | is | receive | get | do | even ) \b )
        \w++ \s (?:it|this|them|me|the|an?|your|what|why|whether|if) \b
      | (?:answer|respond|reply|explain) \b )
    """
)
_MANNER_NOUN = regex.compile(
    r"(?i)\b(?:tone|voice|accent|pace|sounds?|style|pitch|emotion|emphasis|exact|like)\b"
)
_CONDITION_OR_LATER_STEP = regex.compile(
    r"(?i)\b(?:if|unless|asks|asked|on request)\b|\b(?:then|afterwards|finally)\W{0,8}$"
)
_LANGUAGES = {name.lower(): code for code, name in Locale("en").languages.items() if len(code) == 2}
_IN_LANGUAGE = regex.compile(
    r"(?i)\bin(?:to)? (\L<names>)\b(?! (?:accent|style))", names=_LANGUAGES
)
_SENTENCE_BREAK = regex.compile(r"(?<=[.!?]) |\n")
_MAX_STYLE_LENGTH = 4096
_MAX_SEARCHED_LENGTH = 2 * _MAX_STYLE_LENGTH
"""Characters. Longer instructions are an agent's, and ask for more than a reading."""


def detect_read_aloud(fields: ResponseFields, options: SessionOptions) -> ReadAloud | None:
    if fields.read_aloud is False:
        return None
    text = _input_text(fields) if options.speaks else None
    if text is None:
        if fields.read_aloud:
            message = "read_aloud needs audio output, and one user message of text as input."
            raise InvalidRequestError(message, param="read_aloud")
        return None
    # The session's instructions are meant for its answers, so `read_aloud` does not inherit them.
    instructions = (fields.instructions or "") if fields.read_aloud else options.instructions
    opening = instructions[:_MAX_SEARCHED_LENGTH]
    lines = (" ".join(line.split()) for line in opening.splitlines())
    sentences = _SENTENCE_BREAK.split("\n".join(lines))
    is_whole = opening == instructions
    if not (fields.read_aloud or (is_whole and _only_orders_reading(sentences, text))):
        return None
    check_text_size(len(text), MAX_SPEECH_CHARS, "input")
    return ReadAloud(text, " ".join(filter(_is_style, sentences)).strip()[:_MAX_STYLE_LENGTH])


def _input_text(fields: ResponseFields) -> str | None:
    if not fields.input or len(fields.input) > 1 or fields.input[0].role != "user":
        return None
    parts = fields.input[0].content or []
    is_text = all(part.type.endswith("text") for part in parts)
    return "\n".join(part.text or "" for part in parts) if is_text else None


def _only_orders_reading(sentences: list[str], text: str) -> bool:
    """Frameworks forbid an answer and then append their user's style, which may say anything."""
    is_ordered = forbids_answer = False
    for written in sentences:
        sentence = _NEGATED.sub(";", written)
        if _REWRITING.search(sentence):
            return False
        if is_ordered and forbids_answer:
            continue
        order = _ORDER.search(sentence) or _ROLE.search(sentence)
        if _OTHER_STEP.search(sentence) and (order or not _MANNER_NOUN.search(sentence)):
            return False
        if order and not _is_plain_order(sentence, order.start(), text):
            return False
        is_ordered |= bool(order)
        forbids_answer |= bool(_NO_ANSWER.search(written))
    return is_ordered


def _is_plain_order(sentence: str, order_start: int, text: str) -> bool:
    """Whether the order is for the input itself, in the language that it is in."""
    if _OTHER_OBJECT.search(sentence) or _CONDITION_OR_LATER_STEP.search(sentence[:order_start]):
        return False
    if not (named := _IN_LANGUAGE.search(sentence)):
        return True
    code: str = _LANGUAGES.get(named[1].lower(), "")
    return guess_language(text[:_MAX_STYLE_LENGTH], ["en", code, *STOP_WORDS]) == code


def _is_style(sentence: str) -> bool:
    return not any(pattern.search(sentence) for pattern in (_ORDER, _ROLE, _NO_ANSWER))
