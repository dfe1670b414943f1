"""Decides which tokens each step runs, and whose attention states are kept. It sees no tensor.

Room in the cache is taken a block at a time, as a sequence grows. When it runs short, idle
prefixes go first, the oldest first. Then the newest sequence goes back to waiting, and is later
recomputed. The oldest is never put back, even if it outgrows the cache, so every sequence ends.
"""

import itertools
import operator
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

BLOCK_TOKENS = 128
# Every admission searches them all.
_MOST_IDLE_PREFIXES = 256

Mark = int | bytes
"""Identifies the input at one position: a token's id, or a digest of a row or of the salt."""


@dataclass(eq=False)
class Prefix:
    """Positions whose attention states have been computed."""

    marks: list[Mark] = field(default_factory=list)
    room: int = 0
    """How many tokens it is charged for."""
    states: Any = None
    """The runner's. They are freed with the prefix."""

    def shared_with(self, marks: list[Mark]) -> int:
        return sum(itertools.takewhile(bool, map(operator.eq, self.marks, marks)))


@dataclass(eq=False)
class Sequence:
    marks: list[Mark]
    """The prompt and the reply so far."""
    prefix: Prefix = field(default_factory=Prefix, init=False)
    over: bool = field(default=False, init=False)
    """May be set at any time, even during a step. The next plan lets go of the sequence."""

    @property
    def pending(self) -> int:
        return len(self.marks) - len(self.prefix.marks)

    @property
    def room_needed(self) -> int:
        return -(-len(self.marks) // BLOCK_TOKENS) * BLOCK_TOKENS


S = TypeVar("S", bound=Sequence)


@dataclass(frozen=True)
class Chunk(Generic[S]):
    """The positions of one sequence that a step computes."""

    sequence: S
    start: int
    end: int
    first: bool
    """The sequence has just been admitted, and its states are still another prefix's."""

    @property
    def last(self) -> bool:
        """Its logits choose the next token."""
        return self.end == len(self.sequence.marks)


class Scheduler(Generic[S]):
    def __init__(self, capacity: int, step_tokens: int, cache_tokens: int) -> None:
        self.capacity = capacity
        self._step_tokens = step_tokens
        self._cache_tokens = cache_tokens
        # All three have the oldest first.
        self.waiting: deque[S] = deque()
        self.running: list[S] = []
        self.idle: list[Prefix] = []

    def plan(self) -> list[Chunk[S]]:
        """The next step: a chunk of every running sequence. It is empty only if none waits."""
        self._release_ended()
        self._grow()
        admitted = self._admit()
        self._evict()
        return self._share_step(admitted)

    def advance(self, chunk: Chunk[S]) -> None:
        """Record that the chunk was computed."""
        chunk.sequence.prefix.marks += chunk.sequence.marks[chunk.start : chunk.end]

    def discard(self, sequence: S) -> None:
        """Drop a running sequence whose states cannot be trusted."""
        self.running.remove(sequence)
        sequence.prefix = Prefix()

    @property
    def _spare(self) -> int:
        """The room that running sequences leave. Idle prefixes never stand in the way."""
        return self._cache_tokens - sum(each.prefix.room for each in self.running)

    def _release_ended(self) -> None:
        self.waiting = deque(each for each in self.waiting if not each.over)
        for sequence in [each for each in self.running if each.over]:
            self._release(sequence)

    def _release(self, sequence: S) -> None:
        self.running.remove(sequence)
        prefix, sequence.prefix = sequence.prefix, Prefix()
        if prefix.room <= self._spare:  # Or it would push out the rest, and then go itself.
            self._forget_within(prefix)
            self.idle.append(prefix)

    def _grow(self) -> None:
        newest_first = self.running[:0:-1]
        for sequence in newest_first:
            if sum(each.room_needed for each in self.running) > self._cache_tokens:
                self._release(sequence)
                self.waiting.appendleft(sequence)
        for sequence in self.running:
            sequence.prefix.room = sequence.room_needed

    def _admit(self) -> list[S]:
        """Strictly in order, so that a large request is not overtaken for ever."""
        admitted = []
        while self.waiting and len(self.running) < self.capacity:
            if self.running and self.waiting[0].room_needed > self._spare:
                break
            sequence = self.waiting.popleft()
            sequence.prefix = self._longest_prefix(sequence)
            self._forget_within(sequence.prefix)
            self.running.append(sequence)
            admitted.append(sequence)
        return admitted

    def _longest_prefix(self, sequence: S) -> Prefix:
        marks = sequence.marks[:-1]  # The last is always computed, for its logits.
        known = [*self.idle, *(each.prefix for each in self.running)]
        source = max(known, key=lambda prefix: prefix.shared_with(marks), default=Prefix())
        shared = source.shared_with(marks)
        return Prefix(marks[:shared], sequence.room_needed, source.states if shared else None)

    def _forget_within(self, prefix: Prefix) -> None:
        """Drop the idle prefixes that this one starts with, such as a conversation's last turn."""
        self.idle = [each for each in self.idle if each.shared_with(prefix.marks) < len(each.marks)]

    def _evict(self) -> None:
        del self.idle[:-_MOST_IDLE_PREFIXES]
        while self.idle and sum(each.room for each in self.idle) > self._spare:
            del self.idle[0]

    def _share_step(self, admitted: list[S]) -> list[Chunk[S]]:
        """In equal parts, of which those that need less leave the rest to the others.

        So a long prompt holds up neither the streams nor a short prompt that comes after it.
        """
        chunks = []
        left = self._step_tokens
        for served, sequence in enumerate(sorted(self.running, key=lambda each: each.pending)):
            count = min(sequence.pending, max(1, left // (len(self.running) - served)))
            start = len(sequence.prefix.marks)
            chunks.append(Chunk(sequence, start, start + count, first=sequence in admitted))
            left -= count
        return chunks
