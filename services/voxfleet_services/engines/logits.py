"""A family's say in each token: one function, which either engine runs on a step's logits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Draft:
    """A reply that is about to get its next token."""

    ids: Sequence[int]
    """All of it so far, including what the generation was given to continue."""
    arguments: Mapping[str, Any]
    greedy: bool


class LogitsFunction(Protocol):
    def __call__(self, logits: "torch.Tensor", drafts: Sequence[Draft]) -> "torch.Tensor":
        """Return new logits to choose by: float32 [drafts, vocabulary], as are those given.

        Penalties and the temperature apply afterwards, and log probabilities are the network's
        own. Do not combine it with `logit_bias`, which only vLLM adds first. An error here fails
        the whole step, and kills vLLM's core.
        """


LogitsFunctionMaker = Callable[["torch.device"], LogitsFunction]
"""It must pickle, since vLLM calls it in another process."""
