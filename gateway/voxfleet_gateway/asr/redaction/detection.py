"""Finds card numbers, phone numbers, addresses and numbers among tokens.

A recogniser drops, doubles and mishears digits, and punctuates them at will. So no checksum or
format is asked for: an item is enough digits close together, or a few after a word such as "card".
Distances are in words.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from voxfleet_gateway.asr.redaction.addresses import find_addresses, is_address_sign
from voxfleet_gateway.asr.redaction.tokens import MAX_REACH, REACH, Token
from voxfleet_gateway.asr.redaction.vocabulary import (
    BEFORE_A_YEAR,
    COMMON_WORDS,
    COPULAS,
    VAGUE_CARD_CUES,
    Role,
)
from voxfleet_shared.formats import RedactionKind

_CUE_RECALL, _ITEM_RECALL = 60, 150
"""In tokens: how long after "card" a code may be given, and after an item a part of it."""
_RUN_GAP, _MINOR_REACH = 2, 6
_PART_DIGITS = frozenset({6, 7, 8, 9, 12, 13, 14})
"""These are likely to be most of a phone or card number."""
_MIN_DIGITS = {RedactionKind.PHONE: 7, RedactionKind.CARD: 8}
_MIN_GROUP_DIGITS, _MIN_SCATTERED_DIGITS = 3, 9
_FULL_PHONE_DIGITS, _FULL_CARD_DIGITS = 10, 13
_MAX_AMOUNT_DIGITS, _MAX_FIGURE_DIGITS = 4, 12
_CARD_GROUP_DIGITS = 4
_MILLION = 10**6
_CUES = {RedactionKind.CARD: Role.CARD_CUE, RedactionKind.PHONE: Role.PHONE_CUE}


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
    series = _series(_join_lone_digits(_runs(groups, tokens, places), places), places)
    for run, kind in _items(series, tokens, places, kinds):
        found |= dict.fromkeys(run.with_misheard(tokens), kind)
    if RedactionKind.EMAIL in kinds:
        long_numbers = {at for runs in filter(_is_long, series) for it in runs for at in it.members}
        found |= dict.fromkeys(find_addresses(tokens, long_numbers), RedactionKind.EMAIL)
    return found


def is_sign(token: Token) -> bool:
    """Whether the token may belong to an item that goes on, or announce one."""
    return token.is_number or token.role in _CUES.values() or is_address_sign(token)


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
            is_cut = tokens[before + 1].starts_sentence or tokens[after].starts_sentence
            is_same_turn = tokens[before].speaker == tokens[before + 1].speaker
            if after - before == 2 and is_same_turn and not is_cut:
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
    return len(_digits(tokens))


def _digits(tokens: Sequence[Token]) -> str:
    """About how the numbers would be written: "forty-one" is 41."""
    digits, room = "", 0  # `room` is the zeros at the end, which a smaller number may fill.
    for at, token in enumerate(tokens):
        if at and tokens[at - 1].text == "double" and (token.digits or len(token.values) == 1):
            digits = digits[:-1] + (token.text[0] if token.digits else str(token.values[0])[0])
        if not token.values and (token.digits or token.may_be_digit):
            digits, room = digits + _figures(token), 0
        if "," in token.before:
            room = 0
        for value in token.values:
            written = str(value)
            zeros = min(3, len(written) - len(written.rstrip("0"))) if value else 0
            if value >= 100 and written.rstrip("0") == "1":
                digits = (digits or "1") + "0" * (zeros if zeros > room else 0)
            elif not value or len(written) > room:
                digits += written
            else:
                digits = digits[: -len(written)] + written
            room = zeros
    return digits


def _figures(token: Token) -> str:
    if token.digits:
        return token.text[: token.digits].rjust(token.digits)  # Folding may change its length.
    return "0" if token.text in ("o", "oh") else "?"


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


def _is_long(series: Sequence[_Run]) -> bool:
    """Too long for the digits in an address's name, even if those are said twice."""
    sizes = [it.digits for it in series]
    return max(sizes) >= _MIN_DIGITS[RedactionKind.PHONE] or sum(sizes) >= _MIN_SCATTERED_DIGITS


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


def _items(
    series: Sequence[Sequence[_Run]],
    tokens: Sequence[Token],
    places: Sequence[float],
    kinds: Collection[RedactionKind],
) -> Iterator[tuple[_Run, RedactionKind]]:
    if not any(it in kinds for it in _CUES):
        return
    earlier = _EarlierItems(tokens, kinds)
    for runs in series:
        written = [_digits([tokens[at] for at in run.members]) for run in runs]
        whole = "".join(written)
        if kind := _series_kind(runs, tokens, places, kinds):
            earlier.add(runs, whole, kind)
            yield from ((run, kind) for run in runs)
            continue
        for run, digits in zip(runs, written, strict=True):
            if kind := earlier.kind_of(run, digits, whole):
                earlier.add([run], digits, kind)
                yield run, kind


class _EarlierItems:
    """A few digits that are no item on their own may be a card's code, or a part read back."""

    def __init__(self, tokens: Sequence[Token], kinds: Collection[RedactionKind]) -> None:
        self._tokens, self._kinds = tokens, kinds
        self._parts: dict[str, tuple[int, RedactionKind]] = {}
        """Each stretch of 2 to 4 digits, with the token until which it is remembered."""
        self._card_until = -1

    def add(self, runs: Sequence[_Run], digits: str, kind: RedactionKind) -> None:
        last = runs[-1].members[-1]
        for size, start in itertools.product((2, 3, 4), range(len(digits))):
            self._parts[digits[start : start + size]] = last + _ITEM_RECALL, kind
        grouped = sum(it.digits for it in runs if it.largest_group >= _CARD_GROUP_DIGITS)
        if kind is RedactionKind.CARD and grouped:
            recall = _ITEM_RECALL if grouped >= _FULL_CARD_DIGITS else _CUE_RECALL
            self._card_until = max(self._card_until, last + recall)

    def kind_of(self, run: _Run, digits: str, of_series: str) -> RedactionKind | None:
        if any(value >= _MILLION for at in run.members for value in self._tokens[at].values):
            return None
        first, dictated = run.members[0], _dictated_digits(run, self._tokens)
        # Two digits match by chance too often, unless they are read singly or others follow.
        enough = (it for it in (digits, of_series) if dictated or len(it) >= _MIN_GROUP_DIGITS)
        said = next(enough, "")
        for part in (said[:4], said[-4:]):
            until, kind = self._parts.get(part, (-1, None))
            if first <= until and part.isdigit():
                return kind
        is_about_card = first <= self._card_until or _is_near_card_cue(run, self._tokens)
        if RedactionKind.CARD in self._kinds and is_about_card and _may_be_code(run, self._tokens):
            return RedactionKind.CARD
        if len(dictated) < _MIN_GROUP_DIGITS or _is_counting(dictated):
            return None
        return RedactionKind.PHONE if RedactionKind.PHONE in self._kinds else RedactionKind.CARD


def _may_be_code(run: _Run, tokens: Sequence[Token]) -> bool:
    """A security code, an expiry date or one group of a card's number, but not "2,500"."""
    is_figure = any(tokens[at].before == "," and tokens[at].digits == 3 for at in run.members)
    return run.digits >= _MIN_GROUP_DIGITS and not is_figure


def _is_near_card_cue(run: _Run, tokens: Sequence[Token]) -> bool:
    """The cue may follow, as in "739 is the security code"."""
    first, end = run.members[0], run.members[-1] + 1
    nearby = list(tokens[max(0, first - _CUE_RECALL) : first])
    following = tokens[end : end + _MINOR_REACH]
    if following and following[0].text in (*COPULAS, "that's"):
        nearby += following
    return any(it.role is Role.CARD_CUE and it.text not in VAGUE_CARD_CUES for it in nearby)


def _dictated_digits(run: _Run, tokens: Sequence[Token]) -> str:
    """The longest stretch of two or more that are read one by one. "2.5" is not."""
    longest = stretch = ""
    for before, at in itertools.pairwise([run.members[0], *run.members]):
        token = tokens[at]
        digit = _digits([token]) if token.text not in COMMON_WORDS else ""
        is_next = all(it.text in ("um", "uh") for it in tokens[before + 1 : at])
        if len(digit) != 1 or not is_next or token.before in (".", ":", "/"):
            stretch = ""
        stretch += digit if len(digit) == 1 else ""
        longest = max(longest, stretch, key=len)
    return longest if len(longest) > 1 else ""


def _is_counting(digits: str) -> bool:
    return digits in "123456789" or digits in "54321"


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
