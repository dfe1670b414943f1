"""Replaces the items in a stream of passages with labels."""

import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace

import regex

from voxfleet_gateway.asr.redaction.addresses import ADDRESS_REACH
from voxfleet_gateway.asr.redaction.detection import detect, is_sign
from voxfleet_gateway.asr.redaction.languages import (
    choose_reading,
    lexicon_languages,
    supported_languages,
)
from voxfleet_gateway.asr.redaction.tokens import (
    MAX_REACH,
    PHRASE_WORDS,
    Token,
    mark_phrases,
    tokenise,
)
from voxfleet_gateway.asr.redaction.vocabulary import Role
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_gateway.asr.words import estimate_words
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import DecodingOptions, Word

_QUIET_WORDS = MAX_REACH + 6
"""Text is final once this many words follow it with no sign of an item."""
_CONTEXT_TOKENS = 200
"""It is also final with this many tokens after it, so that a stream of figures never stalls."""
_WHOLE = "[REDACTED]"
_CLOSING = regex.compile(r"[\p{Term}…]*$")


@dataclass(frozen=True)
class _Held:
    passage: Passage
    tokens: list[Token]
    is_supported: bool


class Redactor:
    """Holds passages back until what follows can no longer make them part of an item."""

    def __init__(
        self,
        kinds: Collection[RedactionKind],
        decoding: DecodingOptions,
        spared: Container[tuple[str, float]] = (),
    ) -> None:
        """`spared` has the text and start of words that must stay as they are."""
        self._kinds, self._spared, self._named = kinds, spared, decoding.languages
        self._is_translation = decoding.capability is Capability.TRANSLATION
        self._supported = supported_languages(kinds)
        self.lacking: set[str] = set()
        self._language = ""
        self._previous: Passage | None = None
        self._held: deque[_Held] = deque()
        self._released: deque[Token] = deque(maxlen=_CONTEXT_TOKENS)
        self._latest: deque[Token] = deque(maxlen=PHRASE_WORDS)
        self._quiet: deque[Token] = deque()
        self._quiet_words = 0.0
        self._awaited = 0
        """For this many more tokens, an address that was asked for keeps the text open."""
        self._count = self._final = 0
        """The tokens held, and how many of them are final."""

    def add(self, passage: Passage) -> list[Passage]:
        """Return the passages that are now final, masked."""
        self.hold(passage)
        return self._release()

    def hold(self, passage: Passage) -> None:
        spoken = passage.language or next(iter(self._named), "")
        stated = "en" if self._is_translation else spoken
        language, lacking = choose_reading(passage.text, stated, self._language, self._supported)
        if lacking:
            self.lacking.add(lacking)
        # Digits alone say little of their language, so the one before them counts too.
        languages = lexicon_languages([language, spoken, self._language], self._named)
        tokens, self._language = tokenise(passage.text, languages), language
        mark_phrases([*self._latest, *tokens[:PHRASE_WORDS]])
        self._latest += tokens
        for token in tokens:
            token.speaker = passage.speaker
            self._advance(token)
        if tokens and self._previous:
            tokens[0].before = f"{_closing(self._previous.text)}{tokens[0].before}"
        self._previous = passage
        self._held.append(_Held(passage, tokens, not lacking))

    def finish(self) -> list[Passage]:
        self._final = self._count
        return self._release()

    def _advance(self, token: Token) -> None:
        self._count += 1
        if self._count - self._final > 2 * _CONTEXT_TOKENS:
            self._final = self._count - _CONTEXT_TOKENS
        self._awaited -= 1
        if token.role is Role.EMAIL_CUE and RedactionKind.EMAIL in self._kinds:
            self._awaited = ADDRESS_REACH - MAX_REACH
        if is_sign(token) or self._awaited > 0:
            self._quiet.clear()
            self._quiet_words = 0
            return
        self._quiet.append(token)
        self._quiet_words += token.width
        while self._quiet_words >= _QUIET_WORDS:
            self._quiet_words -= self._quiet.popleft().width
            self._final = self._count - len(self._quiet)

    def _release(self) -> list[Passage]:
        if not self._held or len(self._held[0].tokens) > self._final:
            return []
        tokens = [*self._released, *(token for held in self._held for token in held.tokens)]
        # Each speaker's words are also read alone, since another may interrupt an item.
        views: dict[str | None, list[Token]] = defaultdict(list)
        for token in tokens:
            views[token.speaker].append(token)
        for view in [*views.values(), tokens] if len(views) > 1 else [tokens]:
            for at, kind in detect(view, self._kinds).items():
                view[at].kind = kind
        released = []
        while self._held and (count := len(self._held[0].tokens)) <= self._final:
            self._released += self._held[0].tokens
            released.append(_mask(self._held.popleft(), self._spared))
            self._count, self._final = self._count - count, self._final - count
        return released


def without_items(text: str, kinds: Collection[RedactionKind], languages: Sequence[str]) -> str:
    """Items are left out and not labelled, because a model would copy a label in its prompt."""
    edges = [0, *itertools.chain(*_item_spans(text, kinds, languages)), len(text)]
    return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def terms_without_items(
    terms: Sequence[str], kinds: Collection[RedactionKind], languages: Sequence[str]
) -> list[str]:
    """They are read as one text, since an item may have been split into several."""
    owners = [at for at, term in enumerate(terms) for _ in f"{term} "]
    spans = _item_spans(" ".join(terms), kinds, languages)
    dropped = {at for start, end in spans for at in owners[start:end]}
    return [term for at, term in enumerate(terms) if at not in dropped]


def _item_spans(
    text: str, kinds: Collection[RedactionKind], languages: Sequence[str]
) -> list[tuple[int, int]]:
    language, lacking = choose_reading(text, "", "", supported_languages(kinds))
    if lacking:
        return [(0, len(text))]
    tokens = tokenise(text, lexicon_languages([language], languages))
    spans: list[tuple[int, int]] = []
    for at in sorted(found := detect(tokens, kinds)):
        start = spans.pop()[0] if at - 1 in found else tokens[at].start
        spans.append((start, tokens[at].end))
    return spans


def _closing(text: str) -> str:
    return found[0] if (found := _CLOSING.search(text[-8:])) else ""


def _mask(held: _Held, spared: Container[tuple[str, float]]) -> Passage:
    """Neighbouring words of an item become one, so that not even its length shows."""
    passage = held.passage
    words = _words_of(passage)
    labels = _labels(words, held.tokens) if held.is_supported else [_WHOLE] * len(words)
    for at, word in enumerate(words):
        if (word.text.strip(), word.start) in spared:
            labels[at] = ""
    shown: list[Word] = []
    logprobs: list[TokenLogprob] = []
    labelled = zip(labels, words, _logprobs_by_word(words, passage.logprobs), strict=True)
    for label, group in itertools.groupby(labelled, lambda it: it[0]):
        _, own, own_logprobs = zip(*group, strict=True)
        if not label:
            shown += own
            logprobs += itertools.chain(*own_logprobs)
            continue
        text = " " * own[0].text.startswith(" ") + label + _closing(own[-1].text)
        shown.append(Word(text=text, start=own[0].start, end=own[-1].end))
        if passage.logprobs:
            logprobs.append(TokenLogprob(token=text, bytes=tuple(text.encode()), logprob=0))
    return replace(
        passage,
        text="".join(word.text for word in shown),
        words=tuple(shown) if passage.words else (),
        logprobs=tuple(logprobs),
        tokens=(),  # Those that no word owns are shared out by estimate, and may be a neighbour's.
    )


def _words_of(passage: Passage) -> Sequence[Word]:
    """Words that join to make the text, which a model need not give."""
    if "".join(word.text for word in passage.words) == passage.text:
        return passage.words
    pieces = split_words(passage.text)
    timed = estimate_words(passage.text, passage.start, passage.end) if pieces else []
    return [it.model_copy(update={"text": text}) for it, text in zip(timed, pieces, strict=True)]


def _labels(words: Sequence[Word], tokens: Sequence[Token]) -> list[str]:
    owners = [at for at, word in enumerate(words) for _ in word.text]
    labels, last = [""] * len(words), None
    for token in tokens:
        if token.kind:
            # Bare punctuation within an item is part of it.
            start = last.end if last and last.kind is token.kind else token.start
            for at in owners[start : token.end]:
                labels[at] = f"[{token.kind.upper()}]"
        last = token
    return labels


def _logprobs_by_word(
    words: Sequence[Word], logprobs: Sequence[TokenLogprob]
) -> list[list[TokenLogprob]]:
    """None is kept unless they spell the words exactly, and none that spans two words."""
    texts = [b"".join(word.text.encode().split()) for word in words]
    pieces = [b"".join(bytes(each.bytes).split()) for each in logprobs]
    shares: list[list[TokenLogprob]] = [[] for _ in words]
    if b"".join(texts) == b"".join(pieces):
        owners, at = [index for index, text in enumerate(texts) for _ in text], 0
        for piece, logprob in zip(pieces, logprobs, strict=True):
            if len(spanned := set(owners[at : at + max(1, len(piece))])) == 1:
                shares[spanned.pop()].append(logprob)
            at += len(piece)
    return shares
