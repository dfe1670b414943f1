"""Flow matching: solves from fixed noise to a mel spectrogram, given speech tokens and a voice."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    MAX_TOKENS,
    MEL_BINS,
    FlowConfig,
)
from voxfleet_services.families.cosyvoice2.flow_layers import (
    Estimator,
    UpsampleConformerEncoder,
    chunk_causal_mask,
    timestep_embedding,
)
from voxfleet_services.nn.batching import BatchLimits, batch_by_length
from voxfleet_services.nn.cuda_graphs import MAX_BATCH_POSITIONS, BatchShape, GraphedForward, Shapes
from voxfleet_services.runtime import Runtime

_STEPS = 10
TIMES = [1 - math.cos(math.pi / 2 * step / _STEPS) for step in range(_STEPS + 1)]
_BUCKET_FRAMES = range(64, 2048 + 1, 64)
_BUCKET_REQUESTS = (1, 2, 3, 4, 6, 8)
_BATCH_LIMITS = BatchLimits(frames=4096, padding=256)
"""With classifier-free guidance, this many frames give each core of a large GPU a tile."""


@dataclass(frozen=True)
class FlowInput:
    tokens: Tensor
    prompt: Tensor
    """The spectrogram of the first tokens."""
    speaker: Tensor
    lookahead: int = 0
    """This many of the last tokens get no frames."""
    chunked: bool = False
    """Whether attention is chunk-causal, as it is when streaming."""

    @property
    def frames(self) -> int:
        return (len(self.tokens) - self.lookahead) * FRAMES_PER_TOKEN


class Flow(nn.Module):
    def __init__(self, config: FlowConfig, before_step: Callable[[], None]) -> None:
        super().__init__()
        # Drawing initial values on the meta device would import torch's compiler, for seconds.
        table = torch.empty(config.vocab_size, config.input_size)
        self.input_embedding = nn.Embedding.from_pretrained(table)
        self.encoder = UpsampleConformerEncoder(config.encoder, config.pre_lookahead_len)
        self.encoder_proj = nn.Linear(config.encoder.output_size, MEL_BINS)
        self.spk_embed_affine_layer = nn.Linear(config.spk_embed_dim, MEL_BINS)
        self.decoder = nn.ModuleDict({"estimator": Estimator(config.decoder.estimator)})
        self._estimate = GraphedForward(self.decoder["estimator"])
        self._estimator_config = config.decoder.estimator
        self._guidance = config.decoder.cfm_params.content.inference_cfg_rate
        self._before_step = before_step

    def capture(self, runtime: Runtime, batch_size: int) -> None:
        """Capture one estimator step. The encoder is not captured: it runs once for ten steps."""
        width = self._estimator_config.in_channels
        inputs: dict[BatchShape, Shapes] = {
            BatchShape(2 * count, frames): (
                (2 * count, frames, width),
                (width,),
                (count, frames, frames),
            )
            for count in {min(each, batch_size) for each in _BUCKET_REQUESTS}
            for frames in _BUCKET_FRAMES
            if 2 * count * frames <= MAX_BATCH_POSITIONS
        }
        self._estimate.capture(runtime, self.encoder_proj.weight.dtype, inputs)

    def forward(self, batch: Sequence[FlowInput]) -> list[Tensor]:
        """Return each input's frames after its prompt: [frames, bins]"""
        solved: dict[int, Tensor] = {}
        for members in batch_by_length([each.frames for each in batch], _BATCH_LIMITS):
            solved.update(zip(members, self._solve([batch[at] for at in members]), strict=True))
        return [solved[at] for at in range(len(batch))]

    def conditions(self, request: FlowInput) -> Tensor:
        """[frames, 3 * bins]: content, speaker and prompt side by side."""
        embedded = self.input_embedding(request.tokens)[None]
        content = self.encoder_proj(self.encoder(embedded, request.lookahead, request.chunked)[0])
        speaker = self.spk_embed_affine_layer(F.normalize(request.speaker, dim=0).to(content.dtype))
        prompt = F.pad(request.prompt, (0, 0, 0, len(content) - len(request.prompt)))
        return torch.cat([content, speaker.expand_as(content), prompt.to(content.dtype)], dim=1)

    def velocities(
        self, x: Tensor, conditions: Tensor, t: float, score_bias: Tensor | None
    ) -> Tensor:
        """[requests, frames, bins] -> [2, requests, frames, bins], with conditions and without."""
        both = torch.stack([conditions, torch.zeros_like(conditions)])
        inputs = torch.cat([x.to(both.dtype).expand(2, -1, -1, -1), both], dim=-1).flatten(0, 1)
        masks = () if score_bias is None else (score_bias,)
        velocities = self._estimate(inputs, timestep_embedding(t, inputs), *masks)
        return velocities.float().reshape(2, *x.shape)

    def _solve(self, batch: Sequence[FlowInput]) -> list[Tensor]:
        # The convolutions see only the past, so attention alone needs the padding masked.
        needed = BatchShape(2 * len(batch), max(each.frames for each in batch))
        bucket = self._estimate.bucket(*needed)
        rows, frames = bucket or needed
        conditions = self.encoder_proj.weight.new_zeros(rows // 2, frames, 3 * MEL_BINS)
        for row, each in enumerate(batch):
            self._before_step()
            conditions[row, : each.frames] = self.conditions(each)
        is_masked = bucket or any(each.chunked or each.frames < frames for each in batch)
        score_bias = self._score_bias(batch, conditions) if is_masked else None
        # The sum stays in float32, whatever the network's precision.
        x = starting_noise(conditions.device)[:frames].expand(len(conditions), -1, -1)
        for t, next_t in itertools.pairwise(TIMES):
            self._before_step()
            conditional, unconditional = self.velocities(x, conditions, t, score_bias)
            x = x + (next_t - t) * (conditional + self._guidance * (conditional - unconditional))
        return [x[row, len(each.prompt) : each.frames] for row, each in enumerate(batch)]

    def _score_bias(self, batch: Sequence[FlowInput], conditions: Tensor) -> Tensor:
        """[requests, frames, frames]. A row that only pads the batch to a bucket is unmasked."""
        requests, frames, _ = conditions.shape
        score_bias = conditions.new_zeros(requests, frames, frames)
        for row, each in enumerate(batch):
            if each.chunked:
                chunk = self._estimator_config.static_chunk_size
                score_bias[row] = chunk_causal_mask(conditions, chunk)
            score_bias[row, :, each.frames :].fill_(-torch.inf)
        return score_bias


@functools.cache
def starting_noise(device: torch.device) -> Tensor:
    """[frames, bins]. All token chunks start from this, so they agree on the frames they share."""
    # The seed, the generator's device and the shape of the draw each decide the values.
    generator = torch.Generator().manual_seed(0)
    return torch.randn(MEL_BINS, MAX_TOKENS * FRAMES_PER_TOKEN, generator=generator).T.to(device)
