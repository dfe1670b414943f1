"""One generation's state, from its arrival to its last token."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from voxfleet_services.engines.embedded.scheduler import Mark, Sequence
from voxfleet_services.engines.engine import Generation, Prompt
from voxfleet_services.engines.logits import Draft
from voxfleet_shared.messages import Token


def mark_prompt(prompt: Prompt, salt: str) -> list[Mark]:
    """Two clips of one length have the same ids, so a span is known by its rows instead."""
    marks: list[Mark] = list(prompt.ids)
    for span in prompt.spans:
        for position, row in enumerate(span.rows, span.start):
            marks[position] = hashlib.blake2b(row.tobytes(), digest_size=16).digest()
    # Prefixes are matched from their start, so salting the first mark separates them whole.
    marks[0] = hashlib.blake2b(repr((salt, marks[0])).encode(), digest_size=16).digest()
    return marks


class Request(Sequence):
    def __init__(self, generation: Generation, prompt_marks: list[Mark]) -> None:
        super().__init__([*prompt_marks, *generation.generated])
        self.generation = generation
        self.ids = [*generation.prompt.ids, *generation.generated]
        self.given = len(self.ids)
        """How many of the ids came with the request."""
        self._unread: list[Token] = []
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    @property
    def draft(self) -> Draft:
        generation = self.generation
        reply = self.ids[len(generation.prompt.ids) :]
        return Draft(reply, generation.logits_arguments, generation.sampling.temperature == 0)

    def add(self, token: Token) -> None:
        self.ids.append(token.id)
        self.marks.append(token.id)
        made = len(self.ids) - self.given
        if token.id in self.generation.stop_ids or made >= self.generation.max_tokens:
            self.over = True
        self._unread.append(token)
        self._changed.set()

    def fail(self, error: Exception) -> None:
        if not self.over:
            self._error = error
            self.over = True
            self._changed.set()

    async def read(self) -> AsyncIterator[list[Token]]:
        """The tokens that were made before a failure come out before it does."""
        while self._unread or not self.over:
            await self._changed.wait()
            self._changed.clear()
            tokens, self._unread = self._unread, []
            if tokens:
                yield tokens
        if self._error:
            raise self._error
