"""The interface that both engines meet."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.engines.logits import LogitsFunctionMaker
from voxfleet_shared.messages import Sampling, Token


@dataclass(frozen=True)
class LanguageModel:
    """A folder that an engine can load as it is: config.json and the weights."""

    folder: Path
    source: str
    """Its name in messages."""
    context: int
    """The most tokens in a prompt and its reply."""
    vllm_args: Mapping[str, Any] = field(default_factory=dict)
    """What this model needs vLLM to be started with."""
    make_logits_function: LogitsFunctionMaker | None = None


@dataclass(frozen=True)
class Span:
    """Rows, [tokens, width], that are the model's input in place of the ids from `start` on."""

    start: int
    rows: NDArray[np.float32]


@dataclass(frozen=True)
class Prompt:
    ids: Sequence[int]
    """All within the vocabulary, those under a span too."""
    spans: Sequence[Span] = ()


@dataclass(frozen=True)
class Generation:
    prompt: Prompt
    sampling: Sampling
    max_tokens: int
    """How many more to make: at least one, and no more than the context has room for."""
    stop_ids: frozenset[int] = frozenset()
    generated: Sequence[int] = ()
    """The reply so far, which is continued."""
    logits_arguments: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the model's logits function."""
    cache_salt: str = ""
    """Only generations with the same salt share the prefix cache."""


class Engine(Protocol):
    """Made by an async context manager, whose block raises ModelLostError if the engine dies."""

    capacity: int
    """How many generations are worth running at once."""
    variant: str

    def generate(self, generation: Generation) -> AsyncGenerator[list[Token]]:
        """Yield the tokens made since the last were taken, up to and including a stop id.

        Closing or cancelling the generator aborts the work. A slow reader holds up no other.
        """
