"""A beam search that boosts keywords, over a batch of windows.

It leaves the greedy path only to write a term. A hypothesis that has done so, and then fails to
complete the term, is dropped. So where no term wins, the result is that of greedy search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from voxfleet_services.families.parakeet.config import ParakeetConfig
from voxfleet_services.families.parakeet.keywords import KeywordTrie, Term
from voxfleet_services.families.parakeet.search import Emission, Transducer
from voxfleet_services.nn.onnx_model import Array

_BEAM_SIZE = 4
_MARGIN_NATS = 10.0
"""How far a token, or a hypothesis, may fall behind the best."""
_MAX_CANDIDATES = 48
_PARTIAL_NATS_PER_LETTER, _MAX_PARTIAL_NATS = 1.0, 10.0


class Found(NamedTuple):
    term: Term
    first: int
    stop: int
    """The range of its emissions."""


class _Match(NamedTuple):
    first: int
    prefix: str


@dataclass(slots=True)
class BeamEntry:
    emissions: tuple[Emission, ...] = ()
    found: tuple[Found, ...] = ()
    matches: tuple[_Match, ...] = ()
    """The terms that it may be in the middle of."""
    forced_at: int | None = None
    """Where it left the greedy path, until a term that covers that emission is complete."""
    in_word: bool = False
    score: float = 0.0
    """The log probability, plus the bonuses of the terms found."""
    frame: int = 0
    symbols: int = 0
    """The tokens so far from this frame."""
    prediction: Array | None = None
    """None until the predictor has seen the last emission."""
    state: Array | None = None

    @property
    def rank(self) -> float:
        """A partial match has part of its bonus on loan, so that it survives until it ends."""
        letters = len(self.matches[0].prefix) if self.matches else 0
        return self.score + min(_PARTIAL_NATS_PER_LETTER * letters, _MAX_PARTIAL_NATS)


def boosted_search(
    model: Transducer, windows: Sequence[tuple[Array, KeywordTrie]]
) -> list[BeamEntry]:
    """A window has states, [frames, width]. One step extends its earliest hypotheses."""
    [prediction], [state] = model.initial_state(1)
    beams = [
        _Beam(model.config, frames, trie, [BeamEntry(prediction=prediction, state=state)])
        for frames, trie in windows
    ]
    while rows := [(beam, each) for beam in beams for each in beam.take_earliest()]:
        if moved := [each for _, each in rows if each.prediction is None]:
            tokens = np.array([each.emissions[-1].token for each in moved])
            outputs = model.predictor(tokens, np.array([each.state for each in moved]))
            for each, prediction, state in zip(moved, *outputs, strict=True):
                each.prediction, each.state = prediction, state
        frames = np.array([beam.frames[each.frame] for beam, each in rows])
        outputs = model.joint(frames, np.array([each.prediction for _, each in rows]))
        for (beam, each), logprobs, duration_logprobs in zip(rows, *outputs, strict=True):
            beam.hypotheses += beam.extend(each, logprobs, duration_logprobs)
    return [beam.best() for beam in beams]


@dataclass
class _Beam:
    config: ParakeetConfig
    frames: Array
    trie: KeywordTrie
    hypotheses: list[BeamEntry]

    def take_earliest(self) -> list[BeamEntry]:
        kept = self._pruned()
        frame = min(len(self.frames) - 1, *(each.frame for each in kept))
        self.hypotheses = [each for each in kept if each.frame > frame]
        return [each for each in kept if each.frame == frame]

    def best(self) -> BeamEntry:
        ended = (each for each in map(self._end_word, self.hypotheses) if each.forced_at is None)
        return max(ended, key=lambda each: each.score)

    def extend(self, old: BeamEntry, logprobs: Array, durations: Array) -> Iterator[BeamEntry]:
        """By the likeliest token, and by each that is near enough to it and may serve a term."""
        likeliest, best = int(logprobs.argmax()), float(logprobs.max())
        duration = self.config.durations[durations.argmax()]
        near = np.flatnonzero(logprobs > best - _MARGIN_NATS - old.rank + old.score)
        near = near[np.argsort(-logprobs[near], kind="stable")[:_MAX_CANDIDATES]]
        ended = self._end_word(old)
        hears_word = any(map(str.isalnum, self.trie.pieces.get(likeliest, "")))
        for token, logprob in zip(near.tolist(), logprobs[near].tolist(), strict=True):
            piece = self.trie.pieces.get(token, "").casefold()
            base = ended if piece and not piece[0].isalnum() else old
            matches, forced_at = self._advance(base, piece), base.forced_at
            if token != likeliest and forced_at is None:
                # A term that began in place of silence or punctuation would be invented.
                forced_at = len(old.emissions) - (not hears_word)
            if forced_at is not None and not (matches and matches[0].first <= forced_at):
                continue
            new = replace(base, matches=matches, forced_at=forced_at, score=base.score + logprob)
            if piece or token == likeliest:
                new.in_word = piece[-1].isalnum() if piece else old.in_word
                yield self._step(new, Emission(token, old.frame, duration, logprob, best - logprob))

    def _step(self, new: BeamEntry, emission: Emission) -> BeamEntry:
        """Move through the frames as greedy search does."""
        is_blank = emission.token == self.config.blank_token_id
        if not is_blank:
            new.emissions, new.prediction = (*new.emissions, emission), None
        new.symbols += 1
        is_last = is_blank or new.symbols >= self.config.max_symbols_per_step
        if step := max(emission.duration, is_last):
            new.frame, new.symbols = new.frame + step, 0
        return new

    def _advance(self, old: BeamEntry, piece: str) -> tuple[_Match, ...]:
        if not piece:
            return old.matches
        matches = [_Match(first, prefix + piece) for first, prefix in old.matches]
        if piece != " " and (piece[0] == " " or not old.in_word):
            matches.append(_Match(len(old.emissions), piece.lstrip()))
        return tuple(each for each in matches if self.trie.has_prefix(each.prefix))

    def _end_word(self, old: BeamEntry) -> BeamEntry:
        """Give the bonus of the longest term that ends here."""
        for first, prefix in old.matches:
            if term := self.trie.terms.get(prefix):
                written = "".join(self.trie.pieces[each.token] for each in old.emissions[first:])
                if term.accepts(written):
                    is_covered = old.forced_at is None or first <= old.forced_at
                    return replace(
                        old,
                        found=(*old.found, Found(term, first, len(old.emissions))),
                        forced_at=None if is_covered else old.forced_at,
                        score=old.score + term.bonus,
                    )
        return old

    def _pruned(self) -> list[BeamEntry]:
        """Hypotheses that have met again are merged. One that owes no term is always kept."""
        if len(self.hypotheses) == 1:
            return self.hypotheses
        distinct: dict[object, BeamEntry] = {}
        for each in sorted(self.hypotheses, key=lambda each: -each.rank):
            recent = tuple(it.token for it in each.emissions[-2:])
            prefixes = tuple(it.prefix for it in each.matches)
            distinct.setdefault((each.frame, recent, prefixes, each.forced_at is None), each)
        ranked = list(distinct.values())
        safe = max((it for it in ranked if it.forced_at is None), key=lambda it: it.score)
        floor = safe.score - _MARGIN_NATS
        others = [it for it in ranked if it is not safe and it.rank >= floor]
        return [safe, *others[: _BEAM_SIZE - 1]]
