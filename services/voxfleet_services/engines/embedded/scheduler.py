"""Decides which tokens each step runs, and which KV caches are kept. It touches no tensor.

A sequence reserves KV cache a block at a time as it grows. When the cache runs short, the idle
prefixes of finished sequences are evicted, oldest first. Then the newest sequence is preempted: it
goes back to waiting, and is later recomputed. The oldest is never preempted, even if it outgrows
the cache, so every sequence finishes.
"""

import itertools
import operator
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

BLOCK_TOKENS = 128
# Every admission searches all the idle prefixes.
_MAX_IDLE_PREFIXES = 256

CacheKey = int | bytes
"""Identifies the input at one position: a token's id, or a digest of a row or of the salt."""


@dataclass(eq=False)
class Prefix:
    """The positions of a sequence whose keys and values are in the KV cache."""

    keys: list[CacheKey] = field(default_factory=list)
    reserved: int = 0
    """How many tokens of the cache it has reserved."""
    kv_cache: Any = None
    """The model runner's tensor, which is freed with the prefix."""

    def common_length(self, keys: list[CacheKey]) -> int:
        return sum(itertools.takewhile(bool, map(operator.eq, self.keys, keys)))


@dataclass(eq=False)
class Sequence:
    keys: list[CacheKey]
    """One for each position of the prompt and of the output so far."""
    prefix: Prefix = field(default_factory=Prefix, init=False)
    finished: bool = field(default=False, init=False)
    """May be set at any time, even during a step. The next `schedule` releases the sequence."""

    @property
    def pending(self) -> int:
        return len(self.keys) - len(self.prefix.keys)

    @property
    def tokens_to_reserve(self) -> int:
        return -(-len(self.keys) // BLOCK_TOKENS) * BLOCK_TOKENS


S = TypeVar("S", bound=Sequence)


@dataclass(frozen=True)
class ScheduledChunk(Generic[S]):
    """The positions of one sequence that a step computes: a prefill chunk, or one decode token."""

    sequence: S
    start: int
    end: int
    first: bool
    """The sequence was just admitted, and its KV cache still belongs to another prefix."""

    @property
    def last(self) -> bool:
        """Whether the next token is sampled from this chunk's logits."""
        return self.end == len(self.sequence.keys)


class Scheduler(Generic[S]):
    def __init__(self, capacity: int, step_tokens: int, cache_tokens: int) -> None:
        self.capacity = capacity
        self._step_tokens = step_tokens
        self._cache_tokens = cache_tokens
        # All three have the oldest first.
        self.waiting: deque[S] = deque()
        self.running: list[S] = []
        self.idle: list[Prefix] = []

    def schedule(self) -> list[ScheduledChunk[S]]:
        """Plan a step, with a chunk of every running sequence. It is empty only if none waits."""
        self._release_finished()
        self._reserve_or_preempt()
        admitted = self._admit()
        self._evict()
        return self._split_budget(admitted)

    def advance(self, chunk: ScheduledChunk[S]) -> None:
        """Record that the chunk was computed."""
        chunk.sequence.prefix.keys += chunk.sequence.keys[chunk.start : chunk.end]

    def discard(self, sequence: S) -> None:
        """Drop a running sequence whose KV cache cannot be trusted."""
        self.running.remove(sequence)
        sequence.prefix = Prefix()

    @property
    def _free_tokens(self) -> int:
        """The cache that running sequences leave free. Idle prefixes can always be evicted."""
        return self._cache_tokens - sum(each.prefix.reserved for each in self.running)

    def _release_finished(self) -> None:
        self.waiting = deque(each for each in self.waiting if not each.finished)
        for sequence in [each for each in self.running if each.finished]:
            self._release(sequence)

    def _release(self, sequence: S) -> None:
        self.running.remove(sequence)
        prefix, sequence.prefix = sequence.prefix, Prefix()
        if prefix.reserved <= self._free_tokens:  # A larger one would evict all, then itself.
            self._drop_prefixes_of(prefix)
            self.idle.append(prefix)

    def _reserve_or_preempt(self) -> None:
        newest_first = self.running[:0:-1]
        for sequence in newest_first:
            if sum(each.tokens_to_reserve for each in self.running) > self._cache_tokens:
                self._release(sequence)
                self.waiting.appendleft(sequence)
        for sequence in self.running:
            sequence.prefix.reserved = sequence.tokens_to_reserve

    def _admit(self) -> list[S]:
        """Admit first come, first served, so that a large request cannot starve."""
        admitted = []
        while self.waiting and len(self.running) < self.capacity:
            if self.running and self.waiting[0].tokens_to_reserve > self._free_tokens:
                break
            sequence = self.waiting.popleft()
            sequence.prefix = self._match_prefix(sequence)
            self._drop_prefixes_of(sequence.prefix)
            self.running.append(sequence)
            admitted.append(sequence)
        return admitted

    def _match_prefix(self, sequence: S) -> Prefix:
        keys = sequence.keys[:-1]  # The last is always computed, for its logits.
        candidates = [*self.idle, *(each.prefix for each in self.running)]
        source = max(candidates, key=lambda prefix: prefix.common_length(keys), default=Prefix())
        shared = source.common_length(keys)
        return Prefix(
            keys[:shared], sequence.tokens_to_reserve, source.kv_cache if shared else None
        )

    def _drop_prefixes_of(self, prefix: Prefix) -> None:
        """Drop the idle prefixes that this one starts with, such as a conversation's last turn."""
        self.idle = [each for each in self.idle if each.common_length(prefix.keys) < len(each.keys)]

    def _evict(self) -> None:
        del self.idle[:-_MAX_IDLE_PREFIXES]
        while self.idle and sum(each.reserved for each in self.idle) > self._free_tokens:
            del self.idle[0]

    def _split_budget(self, admitted: list[S]) -> list[ScheduledChunk[S]]:
        """Split the step's token budget equally, and pass on what a sequence does not need.

        A long prefill therefore delays neither decoding nor a short prompt that arrives after it.
        """
        chunks = []
        budget = self._step_tokens
        for served, sequence in enumerate(sorted(self.running, key=lambda each: each.pending)):
            count = min(sequence.pending, max(1, budget // (len(self.running) - served)))
            start = len(sequence.prefix.keys)
            chunks.append(ScheduledChunk(sequence, start, start + count, sequence in admitted))
            budget -= count
        return chunks
