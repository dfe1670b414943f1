"""Runs one step: the chunks go through the network end to end, as one row with no padding."""

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from voxfleet_services.engines.embedded.attention import CacheView, new_states
from voxfleet_services.engines.embedded.request import Request
from voxfleet_services.engines.embedded.sampler import sample
from voxfleet_services.engines.embedded.scheduler import Chunk
from voxfleet_services.engines.engine import Generation
from voxfleet_services.engines.logits import LogitsFunctionMaker
from voxfleet_shared.messages import Token

Outcome = Token | Exception | None
"""None is for a chunk that has more of its prompt after it."""


class Runner:
    def __init__(self, network: PreTrainedModel, make_function: LogitsFunctionMaker | None) -> None:
        self._network = network
        # Tokens are chosen on the CPU, wherever the network is.
        self._logits_function = make_function(torch.device("cpu")) if make_function else None
        self._device = network.device
        self.precision = str(network.dtype).removeprefix("torch.")
        self.token_bytes = new_states(network, 1).nbytes

    def check(self, generation: Generation) -> None:
        """Refuse what would fail a whole step, and everyone in it."""
        config, prompt = self._network.config, generation.prompt
        ids = [*prompt.ids, *generation.generated]
        if not prompt.ids or min(ids) < 0 or max(ids) >= config.vocab_size:
            raise ValueError(f"a prompt needs ids, all from 0 to {config.vocab_size - 1}")
        for span in prompt.spans:
            within = 0 <= span.start <= len(prompt.ids) - len(span.rows)
            if not within or span.rows.shape[1:] != (config.hidden_size,):
                raise ValueError(f"a span must lie in its prompt and be {config.hidden_size} wide")

    @torch.inference_mode()
    def run(self, chunks: list[Chunk[Request]]) -> list[Outcome]:
        logits = shaped = self._forward(chunks).float().cpu()
        if self._logits_function and len(logits):
            drafts = [each.sequence.draft for each in chunks if each.last]
            shaped = self._logits_function(logits, drafts)
        rows = zip(logits, shaped, strict=True)
        return [_choose(each.sequence, *next(rows)) if each.last else None for each in chunks]

    def _forward(self, chunks: list[Chunk[Request]]) -> Tensor:
        """The logits, [rows, vocabulary], of the chunks that have reached their sequence's end."""
        positions = [position for each in chunks for position in range(each.start, each.end)]
        ends = np.cumsum([each.end - each.start for each in chunks])
        wanted = [int(end) - 1 for end, each in zip(ends, chunks, strict=True) if each.last]
        output = self._network(
            inputs_embeds=torch.cat([self._embed(each) for each in chunks])[None],
            position_ids=self._indices(positions)[None],
            logits_to_keep=self._indices(wanted),
            use_cache=False,
            cache_views=[self._view(each) for each in chunks],
        )
        logits: Tensor = output.logits[0]
        return logits

    def _embed(self, chunk: Chunk[Request]) -> Tensor:
        ids = self._indices(chunk.sequence.ids[chunk.start : chunk.end])
        rows: Tensor = self._network.get_input_embeddings()(ids)
        for span in chunk.sequence.generation.prompt.spans:
            start, end = max(span.start, chunk.start), min(span.start + len(span.rows), chunk.end)
            if start < end:
                given = span.rows[start - span.start : end - span.start]
                rows[start - chunk.start : end - chunk.start] = torch.from_numpy(given.copy())
        return rows

    def _view(self, chunk: Chunk[Request]) -> CacheView:
        """The states first move to a tensor of their own, if they are borrowed or outgrown."""
        prefix = chunk.sequence.prefix
        if chunk.first or prefix.states.shape[-2] < prefix.room:
            states = new_states(self._network, prefix.room)
            if chunk.start:
                states[..., : chunk.start, :] = prefix.states[..., : chunk.start, :]
            prefix.states = states
        return CacheView(prefix.states, chunk.start, chunk.end)

    def _indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)


def _choose(request: Request, logits: Tensor, shaped: Tensor) -> Token | Exception:
    sampling, prompt = request.generation.sampling, request.generation.prompt
    try:
        return sample(logits.numpy(), sampling, request.ids, len(prompt.ids), shaped.numpy())
    except Exception as error:  # It is this request's alone.
        return error
