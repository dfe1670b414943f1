"""Finds card numbers, phone numbers, addresses and numbers among tokens.

A recogniser drops, doubles and mishears digits, and punctuates them at will. So no checksum or
format is asked for: an item is enough digits close together, or a few after a word such as "card".
Distances are in words.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from babel.core import get_global

from voxfleet_gateway.asr.redaction.tokens import Token
from voxfleet_gateway.asr.redaction.vocabulary import (
    BEFORE_A_YEAR,
    COMMON_WORDS,
    COPULAS,
    GENERIC_DOMAINS,
    PROVIDERS,
    SPELLING_ALPHABET,
    Role,
)
from voxfleet_shared.formats import RedactionKind

REACH = 12
MAX_REACH = 30
"""No token affects another that is further than this from every sign of an item."""

_RUN_GAP, _MINOR_REACH = 2, 6
_PART_DIGITS = frozenset({6, 7, 8, 9, 12, 13, 14})
"""These are likely to be most of a phone or card number."""
_MIN_DIGITS = {RedactionKind.PHONE: 7, RedactionKind.CARD: 8}
_MIN_GROUP_DIGITS, _MIN_SCATTERED_DIGITS = 3, 9
_FULL_PHONE_DIGITS, _FULL_CARD_DIGITS = 10, 13
_MAX_AMOUNT_DIGITS, _MAX_FIGURE_DIGITS = 4, 12
_MAX_DOMAIN_WORDS, _MAX_DOMAIN_TOKENS, _MAX_NAME_WORDS = 5, 40, 4
_CUES = {RedactionKind.CARD: Role.CARD_CUE, RedactionKind.PHONE: Role.PHONE_CUE}
_SIGNS = (Role.DOT, Role.SIGN)
_LAST_LATIN = "\u024f"
_SENTENCE_ENDS = frozenset(".!?。！？")


def detect(tokens: Sequence[Token], kinds: Collection[RedactionKind]) -> dict[int, RedactionKind]:
    """The kind of item that each token is part of, by its index."""
    found: dict[int, RedactionKind] = {}
    places = [0, *itertools.accumulate(token.width for token in tokens)]
    groups = list(_number_groups(tokens))
    if RedactionKind.NUMBER in kinds:
        for run in _runs(groups, tokens, places):
            if len(run.members) > 1 or not tokens[run.members[0]].is_article:
                found |= dict.fromkeys(run.members, RedactionKind.NUMBER)
    groups = [it for it in groups if not (_is_amount(it, tokens) or _is_year(it, tokens))]
    for series in _series(_join_lone_digits(_runs(groups, tokens, places), places), places):
        if kind := _series_kind(series, tokens, places, kinds):
            for run in series:
                found |= dict.fromkeys(run.with_misheard(tokens), kind)
    if RedactionKind.EMAIL in kinds:
        for address in _addresses(tokens):
            found |= dict.fromkeys(address, RedactionKind.EMAIL)
    return found


def is_sign(token: Token) -> bool:
    """Whether the token may belong to an item that goes on, or announce one."""
    roles = (Role.AT, *_SIGNS, *_CUES.values(), Role.EMAIL_CUE)
    return token.is_number or token.role in roles or _is_glued(token) or _is_domain_word(token)


@dataclass
class _Run:
    """Numbers with few words between them."""

    members: list[int]
    digits: int = 0
    largest_group: int = 0
    """The most digits that it has with no word between them."""

    def with_misheard(self, tokens: Sequence[Token]) -> Iterator[int]:
        """A lone word between two digits of a sentence is probably a digit too."""
        yield from self.members
        for before, after in itertools.pairwise(self.members):
            around = tokens[before + 1].before + tokens[after].before
            is_same_turn = tokens[before].speaker == tokens[before + 1].speaker
            if after - before == 2 and is_same_turn and _SENTENCE_ENDS.isdisjoint(around):
                yield before + 1


def _runs(
    groups: Sequence[list[int]], tokens: Sequence[Token], places: Sequence[float]
) -> list[_Run]:
    runs: list[_Run] = []
    for group in groups:
        after = runs[-1].members[-1] + 1 if runs else 0
        is_near = bool(runs) and places[group[0]] - places[after] <= _RUN_GAP
        if not is_near or any(it.role in _CUES.values() for it in tokens[after : group[0]]):
            runs.append(_Run([]))
        run, digits = runs[-1], _count_digits([tokens[at] for at in group])
        run.members += group
        run.digits, run.largest_group = run.digits + digits, max(run.largest_group, digits)
    return runs


def _join_lone_digits(runs: Sequence[_Run], places: Sequence[float]) -> list[_Run]:
    """An item may be read one digit at a time, with a reply to each."""
    chains: list[list[_Run]] = []
    for run in runs:
        if not chains or _gap(chains[-1][-1], run, places) > _MINOR_REACH:
            chains.append([])
        chains[-1].append(run)
    joined = []
    for chain in chains:
        digits = sum(it.digits for it in chain)
        if digits >= _MIN_DIGITS[RedactionKind.PHONE] and _is_mostly_lone(chain):
            members = [at for it in chain for at in it.members]
            joined.append(_Run(members, digits, max(it.largest_group for it in chain)))
        else:
            joined += chain
    return joined


def _is_mostly_lone(chain: Sequence[_Run]) -> bool:
    return sum(it.digits == 1 for it in chain) > max(_MIN_GROUP_DIGITS, len(chain) / 2)


def _gap(earlier: _Run, later: _Run, places: Sequence[float]) -> float:
    return places[later.members[0]] - places[earlier.members[-1] + 1]


def _number_groups(tokens: Sequence[Token]) -> Iterator[list[int]]:
    """Numbers with no other word between them."""

    def may_be_number(at: int) -> bool:
        token = tokens[at]
        return token.is_number or token.is_joiner or token.may_be_digit

    for is_candidate, group in itertools.groupby(range(len(tokens)), may_be_number):
        members = list(group)
        if is_candidate and (sure := [at for at in members if tokens[at].is_number]):
            before = [at for at in members if at < sure[0]]
            after = [at for at in members if at > sure[-1]]
            yield [
                *_doubtful_digits(before, sure[:2], tokens),
                *range(sure[0], sure[-1] + 1),
                *_doubtful_digits(after, sure[-2:], tokens),
            ]


def _doubtful_digits(edge: list[int], nearest: list[int], tokens: Sequence[Token]) -> list[int]:
    """Before "one one", "for" is a digit. Before "two days" or "555-0123" it is what it seems."""
    is_dictated = len(nearest) > 1 and all(_count_digits([tokens[at]]) == 1 for at in nearest)
    doubtful = [at for at in edge if tokens[at].may_be_digit]
    return [at for at in doubtful if is_dictated or tokens[at].text not in COMMON_WORDS]


def _is_amount(group: Sequence[int], tokens: Sequence[Token]) -> bool:
    """Such as "$1,500,000" or "thirty days", which is no part of a card or phone number."""
    own = [tokens[at] for at in group]
    digits, following = _count_digits(own), tokens[group[-1] + 1 : group[-1] + 2]
    if any(it.has_sign for it in own):
        is_one_figure = all(it.before in (",", ".") or it.values for it in own[1:])
        return digits <= (_MAX_FIGURE_DIGITS if is_one_figure else _MAX_AMOUNT_DIGITS)
    has_unit = any(it.role is Role.UNIT and it.before in ("", " ", "-") for it in following)
    return has_unit and digits <= _MAX_AMOUNT_DIGITS


def _is_year(group: Sequence[int], tokens: Sequence[Token]) -> bool:
    """As in "since 1999", but not in "the card ending in 1999"."""
    own, earlier = [tokens[at] for at in group], tokens[max(0, group[0] - REACH) : group[0]]
    has_century = own[0].text[:2] in ("19", "20") or own[0].values in ((19,), (20,))
    is_led_in = bool(earlier) and earlier[-1].text in BEFORE_A_YEAR
    is_announced = any(it.role in _CUES.values() for it in earlier)
    return has_century and is_led_in and _count_digits(own) == 4 and not is_announced


def _count_digits(tokens: Sequence[Token]) -> int:
    """About how many digits the numbers would be written with: "forty-one" has two."""
    count = room = 0  # `room` is the zeros at the end, which a smaller number may fill.
    for token in tokens:
        if not token.values and (token.digits or token.may_be_digit):
            count, room = count + (token.digits or 1), 0
        if "," in token.before:
            room = 0
        for value in token.values:
            written = str(value)
            zeros = min(3, len(written) - len(written.rstrip("0"))) if value else 0
            if value >= 100 and written.rstrip("0") == "1":
                count += (zeros if zeros > room else 0) + (not count)
            elif not value or len(written) > room:
                count += len(written)
            room = zeros
    return count


def _series(runs: Sequence[_Run], places: Sequence[float]) -> list[list[_Run]]:
    """Runs that may be one item, read in groups with talk between them."""
    series: list[list[_Run]] = []
    longest = total = 0
    for run in (it for it in runs if it.digits > 1):
        if not series or _gap(series[-1][-1], run, places) > _reach(longest, total, run):
            series.append([])
            longest = total = 0
        series[-1].append(run)
        longest, total = max(longest, run.largest_group), total + run.digits
    return series


def _reach(longest: int, total: int, run: _Run) -> float:
    """How far `run` may be from a series with that largest group and total, and belong to it."""
    shorter, longer = sorted((longest, run.digits))
    if shorter >= _MIN_DIGITS[RedactionKind.PHONE] and longer >= _FULL_PHONE_DIGITS:
        return -1  # It is the next item.
    if run.largest_group < _MIN_GROUP_DIGITS:
        # What still belongs to a whole item, such as a card's security code, is larger or closer.
        return _MINOR_REACH if longest >= _FULL_PHONE_DIGITS else REACH
    is_rest = longest >= _MIN_GROUP_DIGITS and max(total, run.digits) in _PART_DIGITS
    return MAX_REACH if is_rest else REACH


def _series_kind(
    series: Sequence[_Run],
    tokens: Sequence[Token],
    places: Sequence[float],
    kinds: Collection[RedactionKind],
) -> RedactionKind | None:
    first, last = series[0].members[0], series[-1].members[-1]
    nearby = range(max(0, first - 2 * REACH), last)
    cues = {tokens[at].role for at in nearby if places[first] - places[at] <= REACH}
    total, longest = sum(run.digits for run in series), max(run.digits for run in series)
    scattered = sum(run.digits for run in series if run.digits >= _MIN_GROUP_DIGITS)
    has_group = total >= 2 * _MIN_GROUP_DIGITS or any(
        run.largest_group >= _MIN_GROUP_DIGITS for run in series
    )
    is_card = _is_like_card(tokens[first], total, cues)
    order = [RedactionKind.CARD, RedactionKind.PHONE][:: 1 if is_card else -1]
    for kind in order:
        is_code = kind is RedactionKind.CARD and total >= _MIN_GROUP_DIGITS
        is_announced = _CUES[kind] in cues and (has_group or is_code)
        is_long = longest >= _MIN_DIGITS[kind] or scattered >= _MIN_SCATTERED_DIGITS
        if kind in kinds and (is_announced or is_long or total >= _FULL_CARD_DIGITS):
            return kind
    return None


def _is_like_card(first: Token, digits: int, cues: Collection[Role | None]) -> bool:
    """This only chooses the label. A card's digits may come in parts, or some of them twice."""
    has_prefix = "+" in first.before or first.text in ("plus", "oh") or first.text[0] == "0"
    is_dialled = has_prefix or first.values == (0,)
    if Role.CARD_CUE in cues:
        phone_sizes = (7, 10, 11) if Role.PHONE_CUE in cues else (10, 11)
        could_be_phone = _MIN_DIGITS[RedactionKind.PHONE] <= digits < _FULL_CARD_DIGITS
        return not (could_be_phone and (is_dialled or digits in phone_sizes))
    return not is_dialled and digits >= _FULL_CARD_DIGITS - (Role.PHONE_CUE not in cues)


def _addresses(tokens: Sequence[Token]) -> Iterator[range]:
    """A domain is enough, because "at" is often misheard or joined to its neighbours."""
    reached = 0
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
        if sign and tokens[sign].role is Role.AT and _is_preposition(tokens, sign):
            first = max(sign + 1, reached)
        else:
            first = _name_start(tokens, at if sign is None else sign, reached)
        if sign is None or tokens[sign].text != "@":
            first = _stated_start(tokens, first, reached)
        reached = _domain_end(tokens, last)
        yield range(first, reached)


def _stated_start(tokens: Sequence[Token], first: int, floor: int) -> int:
    """After "my email is", a name may be spelt or explained at length before its domain."""
    for at in range(first - 1, max(floor, first - 2 * REACH), -1):
        is_stated = tokens[at].text in COPULAS
        if is_stated and any(it.role is Role.EMAIL_CUE for it in tokens[max(0, at - 2) : at]):
            return at + 1
    return first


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
    """Whether a token is tied to the one before it, in writing or by a sign read aloud."""
    before, token = tokens[at - 1], tokens[at]
    is_written = token.before in ("", ".", "_", "-", "+") and token.width == before.width == 1
    is_spelt = _may_be_spelt(tokens, at - 1) and _may_be_spelt(tokens, at)
    return is_written or is_spelt or before.role in _SIGNS or token.role in _SIGNS


def _may_be_spelt(tokens: Sequence[Token], at: int) -> bool:
    """Other scripts write a Latin letter's name as a short word."""
    token, nearby = tokens[at], [it.text for it in tokens[max(0, at - 3) : at + 2]]
    triples = zip(nearby, nearby[1:], nearby[2:], strict=False)
    is_explained = any(len(letter) == 1 and rest == ["as", "in"] for letter, *rest in triples)
    is_letter_name = len(token.text) <= 3 and token.text[0] > _LAST_LATIN and not token.role
    is_letter = token.width == 1 and (len(token.text) == 1 or is_letter_name)
    return token.is_number or is_letter or is_explained or token.text in SPELLING_ALPHABET


def _name_start(tokens: Sequence[Token], at: int, floor: int) -> int:
    """A name may be written as several words, so those before it go too, up to a lead-in."""
    # After a pause, someone's reply may stand between the name and its "at".
    is_apart = tokens[at].role is Role.AT and bool(tokens[at].before.strip())
    words, start, limit = 0.0, at, _MAX_NAME_WORDS * (2 if is_apart else 1)
    while start > floor:
        before = tokens[start - 1]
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
