"""Finds email addresses among tokens, and their names where those are said apart or spelt."""

import itertools
from collections.abc import Collection, Container, Iterator, Sequence

from babel.core import get_global

from voxfleet_gateway.asr.redaction.tokens import MAX_REACH, REACH, Token
from voxfleet_gateway.asr.redaction.vocabulary import (
    COPULAS,
    GENERIC_DOMAINS,
    PROVIDERS,
    SMALL_TALK,
    SPELLING_ALPHABET,
    Role,
)

ADDRESS_REACH = 60
"""In tokens: how long after it is asked for an address may come, and its spelling after that."""

_MAX_DOMAIN_WORDS, _MAX_DOMAIN_TOKENS, _MAX_NAME_WORDS = 5, 40, 4
_MIN_PART_LETTERS = 4
_SIGNS = (Role.DOT, Role.SIGN)
_TALK_ROLES = (Role.LEAD_IN, Role.EMAIL_CUE, Role.CARD_CUE, Role.PHONE_CUE)
_LAST_LATIN = "\u024f"
_APOSTROPHES = ("'", "’")


def find_addresses(tokens: Sequence[Token], long_numbers: Container[int]) -> Iterator[int]:
    """The tokens of each address itself, then those around it that give its name away."""
    reached = 0
    spelt: set[int] | None = None
    for at, token in enumerate(tokens):
        if at < reached:
            continue
        sign: int | None
        if token.text == "@" or (token.role is Role.AT and _is_announced(tokens, at)):
            sign, last = at, min(at + 1, len(tokens) - 1)
        elif _ends_domain(tokens, at, follows_at=True):
            sign, last = _at_sign_before(tokens, at), at
            is_domain = sign is not None and not any(map(_is_lead_in, tokens[sign:at]))
            if not (is_domain or _ends_domain(tokens, at, follows_at=False)):
                continue
        else:
            continue
        name_end = at if sign is None else sign
        if sign and tokens[sign].role is Role.AT and _is_preposition(tokens, sign):
            first = max(sign + 1, reached)
        else:
            first = _name_start(tokens, name_end, reached, long_numbers)
        earlier = range(max(reached, name_end - ADDRESS_REACH), first)
        answer = [it for it in _answer(tokens, earlier) if it not in long_numbers]
        floor, reached = max(reached, name_end - MAX_REACH), _domain_end(tokens, last)
        yield from (*answer, *range(first, reached))
        if sign is not None or answer or token.text in PROVIDERS:  # Or it may be a web address.
            spelt = set(_spellings(tokens, long_numbers)) if spelt is None else spelt
            name = [tokens[it] for it in (*answer, *range(first, name_end))]
            around = range(floor, min(len(tokens), reached + ADDRESS_REACH))
            yield from (*spelt.intersection(around), *_repeats(name, tokens, around))


def is_address_sign(token: Token) -> bool:
    roles = (Role.AT, *_SIGNS, Role.EMAIL_CUE)
    return token.role in roles or _is_glued(token) or _is_domain_word(token)


def _answer(tokens: Sequence[Token], earlier: range) -> Iterator[int]:
    """Once an address is asked for or announced, any sentence may hold a part of its name."""
    cue = next((at for at in earlier if _is_asked_for(tokens, at)), earlier.stop)
    starts = [at for at in range(cue + 2, earlier.stop) if tokens[at].starts_sentence]
    for start, end in itertools.pairwise([cue + 1, *starts, earlier.stop]):
        if not all(map(_is_small_talk, tokens[start:end])):
            yield from itertools.dropwhile(
                lambda at: _is_small_talk(tokens[at]) and tokens[at].text != "the",
                range(start, end),
            )


def _is_asked_for(tokens: Sequence[Token], at: int) -> bool:
    """As in "my email is" and "which email do you use?", but not "email us about it"."""
    if tokens[at].role is not Role.EMAIL_CUE:
        return False
    following = tokens[at + 1 : at + 1 + REACH]
    is_stated = any(it.text in COPULAS or it.text == "address" for it in following[:2])
    ending = next((it.before for it in following if it.starts_sentence), "")
    return is_stated or "?" in ending or "？" in ending or bool(following[0].before.strip())


def _is_small_talk(token: Token) -> bool:
    is_common = token.text in SMALL_TALK or token.text in COPULAS
    is_contraction = token.before in _APOSTROPHES and len(token.text) <= 2
    return is_common or is_contraction or _is_lead_in(token, _TALK_ROLES)


def _repeats(name: Sequence[Token], tokens: Sequence[Token], around: range) -> Iterator[int]:
    """Words that say a part of the name again, however they divide it."""
    words = [it.text for it in name if not (_is_small_talk(it) or it.role or it.is_number)]
    joined = "".join(words)
    for at in around:
        text = tokens[at].text
        is_part = text in joined and (len(text) >= _MIN_PART_LETTERS or text in words)
        if is_part and len(text) > 1 and not _is_small_talk(tokens[at]):
            yield at


def _spellings(tokens: Sequence[Token], long_numbers: Container[int]) -> Iterator[int]:
    """Letters that are read out, with the digits, signs and examples among them."""

    def is_letter(at: int) -> bool:
        token = tokens[at]
        is_single = len(token.text) == 1 and token.width == 1 and token.text.isalpha()
        is_contracted = any(it.before in _APOSTROPHES for it in tokens[at : at + 2])
        return (is_single and not is_contracted) or token.text in SPELLING_ALPHABET

    letters = set(filter(is_letter, range(len(tokens))))
    examples: set[int] = set()
    for at in letters:
        following = [it.text for it in tokens[at + 1 : at + 4]]
        if at and tokens[at - 1].text == "an" and following[:1] != ["mail"]:
            examples.add(at)  # As in "with an E".
        for link in (["as", "in"], ["for"], ["like"], ["wie"], ["comme"], ["de"]):
            *said, example = following[: len(link) + 1] or [""]
            if said == link and example.startswith(tokens[at].text):
                examples.update(range(at + 1, at + len(link) + 2))

    def may_belong(at: int) -> bool:
        is_other = tokens[at].is_number or tokens[at].role in (*_SIGNS, Role.MAYBE_DIGIT)
        return at in letters or at in examples or (is_other and at not in long_numbers)

    for belongs, group in itertools.groupby(range(len(tokens)), may_belong):
        members = list(group)
        own = [tokens[at].text for at in members if at in letters]
        is_spelt = len(own) > 1 and not set(own) <= {"a", "i"}
        if belongs and (is_spelt or not examples.isdisjoint(members)):
            yield from range(min(letters.intersection(members)), members[-1] + 1)


def _is_lead_in(token: Token, roles: Collection[Role] = (Role.LEAD_IN,)) -> bool:
    """A single letter may be spelt out."""
    return token.role in roles and (len(token.text) > 1 or token.width < 1)


def _is_preposition(tokens: Sequence[Token], at: int) -> bool:
    """As in "reach me at", but not in "ann dot me at", or after a pause in the address."""
    is_in_name = at > 1 and (_continues(tokens, at - 1) or tokens[at - 1].text == "the")
    return _is_lead_in(tokens[at - 1]) and tokens[at].before == " " and not is_in_name


def _at_sign_before(tokens: Sequence[Token], last: int) -> int | None:
    """A domain that is spelt out, or has signs in it, counts as one word."""
    words = 0.0
    for at in range(last - 1, max(-1, last - _MAX_DOMAIN_TOKENS), -1):
        if tokens[at].role is Role.AT:
            return at
        words += 0 if _continues(tokens, at + 1) else tokens[at].width
        if words > _MAX_DOMAIN_WORDS:
            break
    return None


def _is_announced(tokens: Sequence[Token], at: int) -> bool:
    earlier = tokens[max(0, at - REACH) : at]
    is_after_name = bool(earlier) and earlier[-1].role not in (Role.LEAD_IN, Role.EMAIL_CUE)
    has_dot = len(earlier) > 1 and (earlier[-2].text == "dot" or _is_dotted_name(earlier[-1]))
    has_cue = any(it.role in (Role.EMAIL_CUE, Role.SIGN) for it in earlier)
    is_provider = any(it.text == "outlook" for it in tokens[at + 1 : at + 2])
    return is_after_name and (has_dot or has_cue or is_provider)


def _is_dotted_name(token: Token) -> bool:
    """Not the end of "3.50" or "U.S"."""
    return _is_glued(token) and not token.digits and len(token.text) > 1


def _is_domain_word(token: Token) -> bool:
    return token.text in PROVIDERS or token.text in GENERIC_DOMAINS or token.text == "@"


def _is_glued(token: Token) -> bool:
    return token.before in (".", "_")


def _ends_domain(tokens: Sequence[Token], at: int, follows_at: bool) -> bool:
    token, follows_dot = tokens[at], at > 0 and tokens[at - 1].role is Role.DOT
    if token.text in PROVIDERS or (at > 0 and tokens[at - 1].text + token.text in PROVIDERS):
        return True
    if token.text == "net":  # It is also a word, as in "Net sales".
        return follows_dot or token.before == "." or (follows_at and "." in token.before)
    if token.text in GENERIC_DOMAINS:
        return follows_dot or follows_at or "." in token.before
    if token.before == "." and not token.digits and len(token.text) > 1:
        return follows_at or token.text.upper() in get_global("territory_languages")
    return follows_at and follows_dot


def _continues(tokens: Sequence[Token], at: int) -> bool:
    return _is_tied(tokens, at) or (_may_be_spelt(tokens, at - 1) and _may_be_spelt(tokens, at))


def _is_tied(tokens: Sequence[Token], at: int) -> bool:
    """Whether a token is tied to the one before it, in writing or by a sign read aloud."""
    before, token = tokens[at - 1], tokens[at]
    is_written = token.before in ("", ".", "_", "-", "+") and token.width == before.width == 1
    return is_written or before.role in _SIGNS or token.role in _SIGNS


def _may_be_spelt(tokens: Sequence[Token], at: int) -> bool:
    """Other scripts write a Latin letter's name as a short word."""
    token, nearby = tokens[at], [it.text for it in tokens[max(0, at - 3) : at + 2]]
    triples = zip(nearby, nearby[1:], nearby[2:], strict=False)
    is_explained = any(len(letter) == 1 and rest == ["as", "in"] for letter, *rest in triples)
    is_letter_name = len(token.text) <= 3 and token.text[0] > _LAST_LATIN and not token.role
    is_letter = token.width == 1 and (len(token.text) == 1 or is_letter_name)
    return token.is_number or is_letter or is_explained or token.text in SPELLING_ALPHABET


def _name_start(tokens: Sequence[Token], at: int, floor: int, long_numbers: Container[int]) -> int:
    """A name may be written as several words, so those before it go too, up to a lead-in."""
    # After a pause, someone's reply may stand between the name and its "at".
    is_apart = tokens[at].role is Role.AT and bool(tokens[at].before.strip())
    words, start, limit = 0.0, at, _MAX_NAME_WORDS * (2 if is_apart else 1)
    has_letters = False
    while start > floor:
        before = tokens[start - 1]
        # Digits may end a name or be all of it. Those that come before it answer something else.
        is_other = start - 1 in long_numbers or (before.is_number and tokens[start].starts_sentence)
        if has_letters and is_other and not _is_tied(tokens, start):
            break
        has_letters |= not (before.is_number or before.may_be_digit or _is_small_talk(before))
        if start < at and not _continues(tokens, start):
            words += before.width
            if _is_lead_in(before, (Role.LEAD_IN, Role.EMAIL_CUE, Role.AT)) or words > limit:
                break
        start -= 1
    return start


def _domain_end(tokens: Sequence[Token], last: int) -> int:
    """A domain may have several words before its dot, and a country after it."""
    end = last + 1
    while end < len(tokens):
        ahead = [] if tokens[end - 1].text in GENERIC_DOMAINS else tokens[end : end + 3]
        is_unfinished = any(it.role is Role.DOT or it.text in GENERIC_DOMAINS for it in ahead)
        is_country = tokens[end - 1].text == "co" or tokens[end].text == "co"
        if not (_continues(tokens, end) or is_unfinished or is_country):
            break
        end += 1
    return end
