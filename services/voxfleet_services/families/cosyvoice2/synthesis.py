"""Speech tokens to samples, a hop at a time.

Nothing is kept between calls. What one hop leaves for the next goes out with its samples, so any
worker can take the next, and a hop that is run again gives what it gave before.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from numpy.typing import NDArray
from torch import Tensor

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    MAX_TOKENS,
    MEL_BINS,
    SAMPLES_PER_FRAME,
    TOKENS_PER_SECOND,
    CosyVoice2Config,
)
from voxfleet_services.families.cosyvoice2.flow.network import FlowInput
from voxfleet_services.families.cosyvoice2.loading import flow_dtype, load_flow, load_hift
from voxfleet_services.nn.transfers import download, upload
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import InvalidRequestError, TooLongError
from voxfleet_shared.tensor_format import Tensors

Floats = NDArray[np.float32]
Noise = Callable[[int, int, tuple[int, int]], Floats]
"""Standard normal values, given a seed, a hop's offset and a shape."""

_CPU_BATCH, _GPU_BATCH = 1, 8
_MAX_HOP_CHUNKS = 4
_OVERLAP_FRAMES = 8
_OVERLAP_SAMPLES = _OVERLAP_FRAMES * SAMPLES_PER_FRAME
_FADE_IN, _FADE_OUT = np.split(np.hamming(2 * _OVERLAP_SAMPLES).astype(np.float32), 2)


@dataclass(frozen=True)
class HopRequest:
    voice: Tensors
    tokens: Sequence[int]
    """All that there are so far. Only the last hop looks past those it needs."""
    state: Tensors | None
    is_last: bool
    seed: int
    speed: float = 1
    """Only for a first hop that is also the last, which is the unstreamed synthesis."""


@dataclass(frozen=True)
class Hop:
    samples: Floats
    """At 24 kHz."""
    state: Tensors
    """For the next hop. It is empty after the last."""
    tokens_needed: int
    """How many tokens must exist in all before the next hop, unless that is the last."""


@dataclass(frozen=True)
class _State:
    offset: int
    """How many tokens have been voiced."""
    hop_tokens: int
    """How many more the next hop voices, unless it is the last."""
    mel: Floats
    """The latest frames, which the next hop renders again now that it knows what follows."""
    source: Floats
    """Their excitation, so that both renderings have the same phase."""
    speech: Floats
    """Their first rendering, which was withheld to be faded into the second."""

    @classmethod
    def first(cls, hop_tokens: int) -> Self:
        nothing = np.zeros(0, np.float32)
        return cls(0, hop_tokens, nothing.reshape(0, MEL_BINS), nothing, nothing)

    @classmethod
    def unpack(cls, state: Tensors) -> Self:
        offset, hop_tokens = state["offset"].item(), state["hop_tokens"].item()
        return cls(offset, hop_tokens, state["mel"], state["source"], state["speech"])

    def pack(self) -> Tensors:
        return {name: np.array(value, order="C") for name, value in vars(self).items()}


def seeded_noise(seed: int, offset: int, shape: tuple[int, int]) -> Floats:
    """Drawn on the host, so that it is the same on every device."""
    return np.random.default_rng([seed % 2**64, offset]).standard_normal(shape, np.float32)


class Synthesizer:
    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, noise: Noise = seeded_noise
    ) -> None:
        config = CosyVoice2Config.read(checkpoint)
        self.variant: str = flow_dtype(runtime)
        self.batch_size = runtime.batch_size or (_CPU_BATCH if runtime.on_cpu else _GPU_BATCH)
        self._flow = load_flow(config.flow, checkpoint, runtime)
        self._hift = load_hift(config.hift, checkpoint, runtime)
        self._config = config.flow
        self._chunk = config.flow.encoder.static_chunk_size
        self._lookahead = config.flow.pre_lookahead_len
        self._runtime = runtime
        self._noise = noise

    def warm_up(self) -> None:
        self._flow.capture(self._runtime, self.batch_size)
        voice: Tensors = {
            "tokens": np.zeros(0, np.int32),
            "mel": np.zeros((0, MEL_BINS), np.float32),
            "speaker": np.ones(self._config.spk_embed_dim, np.float32),
        }
        tokens = [0] * self.first_tokens_needed(voice)
        self.hops([HopRequest(voice, tokens, None, is_last=False, seed=0)])

    def first_tokens_needed(self, voice: Tensors) -> int:
        return self._tokens_needed(self._first_state(voice))

    @torch.inference_mode()
    def hops(self, requests: Sequence[HopRequest]) -> list[Hop]:
        """They share the flow. HiFT's convolutions look ahead, so it takes each alone, unpadded."""
        pasts = [
            _State.unpack(it.state) if it.state else self._first_state(it.voice) for it in requests
        ]
        inputs = list(map(self._flow_input, requests, pasts))
        mels = iter(self._flow([each for each in inputs if each]))
        hops = []
        for request, past, given in zip(requests, pasts, inputs, strict=True):
            if given:
                new = next(mels)[past.offset * FRAMES_PER_TOKEN :]
                hops.append(
                    (self._finish if request.is_last else self._advance)(request, past, new)
                )
            else:
                hops.append(Hop(past.speech, {}, len(request.tokens)))
        return hops

    def _first_state(self, voice: Tensors) -> _State:
        # Attention's chunks are counted from the start of the voice, and a hop ends with one.
        return _State.first(self._chunk + -len(voice["tokens"]) % self._chunk)

    def _tokens_needed(self, state: _State) -> int:
        return state.offset + state.hop_tokens + self._lookahead

    def _flow_input(self, request: HopRequest, past: _State) -> FlowInput | None:
        """There is none for a last hop with no new tokens."""
        voice, tokens, is_streaming = request.voice, request.tokens, not request.is_last
        if request.speed != 1 and (request.state or is_streaming):
            raise ValueError("speech that is streamed cannot change its speed")
        if is_streaming:
            if len(tokens) < (needed := self._tokens_needed(past)):
                raise ValueError(f"this hop needs {needed} tokens, but has {len(tokens)}")
            tokens = tokens[:needed]
        elif len(tokens) <= past.offset:
            return None
        ids = np.concatenate([voice["tokens"], tokens], dtype=np.int64)
        lookahead = self._lookahead if is_streaming else 0
        self._check(ids, lookahead)
        prompt, speaker = self._tensor(voice["mel"]), self._tensor(voice["speaker"])
        return FlowInput(self._tensor(ids), prompt, speaker, lookahead, chunked=is_streaming)

    def _advance(self, request: HopRequest, past: _State, new: Tensor) -> Hop:
        mel, source, speech = self._render(new, past, request.seed)
        # Each hop computes the flow from the start, so they grow once playback has a lead.
        chunks = min(2 * (past.hop_tokens // self._chunk), _MAX_HOP_CHUNKS)
        state = _State(
            offset=past.offset + past.hop_tokens,
            hop_tokens=chunks * self._chunk,
            mel=mel[-_OVERLAP_FRAMES:],
            source=source[-_OVERLAP_SAMPLES:],
            speech=speech[-_OVERLAP_SAMPLES:],
        )
        return Hop(speech[:-_OVERLAP_SAMPLES], state.pack(), self._tokens_needed(state))

    def _finish(self, request: HopRequest, past: _State, new: Tensor) -> Hop:
        if request.speed != 1:
            frames = max(1, int(len(new) / request.speed))
            new = F.interpolate(new.T[None], frames, mode="linear")[0].T
        _, _, speech = self._render(new, past, request.seed)
        return Hop(speech, {}, len(request.tokens))

    def _check(self, ids: NDArray[np.int64], lookahead: int) -> None:
        if len(ids) - lookahead > MAX_TOKENS:
            raise TooLongError(
                f"a voice's clip and one piece of its speech may last "
                f"{MAX_TOKENS // TOKENS_PER_SECOND} s together: break the text into sentences"
            )
        # On a GPU, an index out of range would also fail every later request.
        if len(strays := ids[(ids < 0) | (ids >= self._config.vocab_size)]):
            raise InvalidRequestError(f"{strays[0]} is not one of this model's speech tokens")

    def _render(self, new: Tensor, past: _State, seed: int) -> tuple[Floats, Floats, Floats]:
        """The frames, excitation and speech of the overlap and then of the new frames."""
        self._runtime.between_steps()
        mel = torch.cat([self._tensor(past.mel), new])
        shape = len(mel) * SAMPLES_PER_FRAME, self._hift.m_source.tones
        source = self._hift.excite(mel, self._tensor(self._noise(seed, past.offset, shape)))
        source[: len(past.source)] = self._tensor(past.source)
        frames, excitation, speech = download([mel, source, self._hift(mel, source)])
        if past.offset:
            overlap = speech[:_OVERLAP_SAMPLES]
            overlap[:] = overlap * _FADE_IN + past.speech * _FADE_OUT
        return frames, excitation, speech

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return upload(array, self._runtime.device)
