"""Turns speech tokens into audio, one token chunk at a time.

Nothing is kept between calls. Each chunk returns the streaming state for the next along with its
samples, so any worker can take the next chunk, and a retried chunk gives the same result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    FLOW_FILE,
    FRAMES_PER_TOKEN,
    HIFT_FILE,
    MAX_TOKENS,
    MEL_BINS,
    SAMPLES_PER_FRAME,
    TOKENS_PER_SECOND,
    CosyVoice2Config,
    FlowConfig,
    HiftConfig,
    with_weights,
)
from voxfleet_services.families.cosyvoice2.flow import Flow, FlowInput
from voxfleet_services.families.cosyvoice2.hift import Hift, fold_weight_norm
from voxfleet_services.nn.loading import choose_accurate_dtype, load_network, to_device, to_host
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import Dtype
from voxfleet_shared.errors import InvalidRequestError, SetupError, TooLongError
from voxfleet_shared.tensor_format import Tensors

Floats = NDArray[np.float32]
Noise = Callable[[int, int, tuple[int, int]], Floats]
"""Standard normal values, given a seed, a token chunk's offset and a shape."""

_CPU_BATCH, _GPU_BATCH = 1, 8
_MAX_ATTENTION_CHUNKS = 4
_OVERLAP_FRAMES = 8
_OVERLAP_SAMPLES = _OVERLAP_FRAMES * SAMPLES_PER_FRAME
_FADE_IN, _FADE_OUT = np.split(np.hamming(2 * _OVERLAP_SAMPLES).astype(np.float32), 2)
_TRAINING_PREFIX = "generator."
"""A fine-tuned vocoder is stored under this, beside its discriminator."""


@dataclass(frozen=True)
class TokenChunk:
    voice: Tensors
    tokens: Sequence[int]
    """All the tokens so far. Only the last chunk reads more of them than it needs."""
    state: Tensors | None
    is_last: bool
    seed: int


@dataclass(frozen=True)
class VocodedChunk:
    samples: Floats
    """At 24 kHz."""
    state: Tensors
    """For the next chunk. It is empty after the last."""
    tokens_needed: int
    """The total number of tokens that the next chunk needs, unless it is the last."""


@dataclass(frozen=True)
class _StreamState:
    offset: int
    """How many tokens have been vocoded."""
    hop_tokens: int
    """The size of the next chunk, unless it is the last: upstream's `token_hop_len`."""
    mel: Floats
    """The latest frames, which the next chunk renders again with their right context."""
    source: Floats
    """Their excitation, so that both renderings have the same phase."""
    speech: Floats
    """Their first rendering, which was withheld to be faded into the second."""

    @classmethod
    def unpack(cls, state: Tensors) -> Self:
        offset, hop_tokens = state["offset"].item(), state["hop_tokens"].item()
        return cls(offset, hop_tokens, state["mel"], state["source"], state["speech"])

    def pack(self) -> Tensors:
        return {name: np.array(value, order="C") for name, value in vars(self).items()}


def seeded_noise(seed: int, offset: int, shape: tuple[int, int]) -> Floats:
    """Drawn on the host, so that it is the same on every device."""
    return np.random.default_rng([seed % 2**64, offset]).standard_normal(shape, np.float32)


class Synthesiser:
    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, noise: Noise = seeded_noise
    ) -> None:
        config = CosyVoice2Config.read(checkpoint)
        self.variant: str = flow_dtype(runtime)
        self.batch_size = runtime.batch_size or (_CPU_BATCH if runtime.on_cpu else _GPU_BATCH)
        self._flow = load_flow(config.flow, checkpoint, runtime)
        self._hift = load_hift(config.hift, checkpoint, runtime)
        self._config = config.flow
        self._attention_chunk = config.flow.encoder.static_chunk_size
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
        self.synthesise([TokenChunk(voice, tokens, None, is_last=False, seed=0)])

    def first_tokens_needed(self, voice: Tensors) -> int:
        return self._tokens_needed(self._first_state(voice))

    @torch.inference_mode()
    def synthesise(self, requests: Sequence[TokenChunk]) -> list[VocodedChunk]:
        """The flow is batched. HiFT's convolutions look ahead, so it takes each chunk alone."""
        states = [
            _StreamState.unpack(it.state) if it.state else self._first_state(it.voice)
            for it in requests
        ]
        inputs = list(map(self._flow_input, requests, states))
        mels = iter(self._flow([each for each in inputs if each]))
        return [
            self._vocode(request, past, next(mels) if flow_input else None)
            for request, past, flow_input in zip(requests, states, inputs, strict=True)
        ]

    def _first_state(self, voice: Tensors) -> _StreamState:
        # Attention chunks count from the start of the voice, and a token chunk ends with one.
        size = self._attention_chunk + -len(voice["tokens"]) % self._attention_chunk
        empty = np.zeros(0, np.float32)
        return _StreamState(0, size, empty.reshape(0, MEL_BINS), empty, empty)

    def _tokens_needed(self, state: _StreamState) -> int:
        return state.offset + state.hop_tokens + self._lookahead

    def _flow_input(self, request: TokenChunk, past: _StreamState) -> FlowInput | None:
        """None for a last chunk with no new tokens."""
        voice, tokens, is_streaming = request.voice, request.tokens, not request.is_last
        if is_streaming:
            if len(tokens) < (needed := self._tokens_needed(past)):
                raise ValueError(f"this token chunk needs {needed} tokens, but has {len(tokens)}")
            tokens = tokens[:needed]
        elif len(tokens) <= past.offset:
            return None
        ids = np.concatenate([voice["tokens"], tokens], dtype=np.int64)
        lookahead = self._lookahead if is_streaming else 0
        self._validate(ids, lookahead)
        prompt, speaker = self._to_device(voice["mel"]), self._to_device(voice["speaker"])
        return FlowInput(self._to_device(ids), prompt, speaker, lookahead, chunked=is_streaming)

    def _vocode(
        self, request: TokenChunk, past: _StreamState, solved: Tensor | None
    ) -> VocodedChunk:
        """`solved` is the flow's spectrogram of all the tokens so far, if any are new."""
        if solved is None:
            return VocodedChunk(past.speech, {}, len(request.tokens))
        new = solved[past.offset * FRAMES_PER_TOKEN :]
        mel, source, speech = self._render(new, past, request.seed)
        if request.is_last:
            return VocodedChunk(speech, {}, len(request.tokens))
        # Each chunk recomputes the flow from the start, so chunks grow once playback has a lead.
        chunks = min(2 * (past.hop_tokens // self._attention_chunk), _MAX_ATTENTION_CHUNKS)
        state = _StreamState(
            offset=past.offset + past.hop_tokens,
            hop_tokens=chunks * self._attention_chunk,
            mel=mel[-_OVERLAP_FRAMES:],
            source=source[-_OVERLAP_SAMPLES:],
            speech=speech[-_OVERLAP_SAMPLES:],
        )
        return VocodedChunk(speech[:-_OVERLAP_SAMPLES], state.pack(), self._tokens_needed(state))

    def _validate(self, ids: NDArray[np.int64], lookahead: int) -> None:
        if len(ids) - lookahead > MAX_TOKENS:
            raise TooLongError(
                f"a voice's clip and one piece of its speech may last "
                f"{MAX_TOKENS // TOKENS_PER_SECOND} s together: break the text into sentences"
            )
        # On a GPU, an index out of range would also fail every later request.
        if len(invalid := ids[(ids < 0) | (ids >= self._config.vocab_size)]):
            raise InvalidRequestError(f"{invalid[0]} is not one of this model's speech tokens")

    def _render(self, new: Tensor, past: _StreamState, seed: int) -> tuple[Floats, Floats, Floats]:
        """The frames, excitation and speech of the overlap and then of the new frames."""
        self._runtime.between_steps()
        mel = torch.cat([self._to_device(past.mel), new])
        shape = len(mel) * SAMPLES_PER_FRAME, self._hift.m_source.tones
        source = self._hift.excite(mel, self._to_device(self._noise(seed, past.offset, shape)))
        source[: len(past.source)] = self._to_device(past.source)
        frames, excitation, speech = to_host([mel, source, self._hift(mel, source)])
        if past.offset:
            overlap = speech[:_OVERLAP_SAMPLES]
            overlap[:] = overlap * _FADE_IN + past.speech * _FADE_OUT
        return frames, excitation, speech

    def _to_device(self, array: NDArray[Any]) -> Tensor:
        return to_device(array, self._runtime.device)


def flow_dtype(runtime: Runtime) -> Dtype:
    if runtime.dtype == "int8":
        raise SetupError("CosyVoice2's vocoder cannot run in int8: set its dtype to float32")
    return _float32(runtime) if runtime.dtype == "auto" else choose_accurate_dtype(runtime)


def load_flow(config: FlowConfig, checkpoint: Checkpoint, runtime: Runtime) -> Flow:
    build = partial(Flow, config, before_step=runtime.between_steps)
    stored = with_weights(checkpoint, FLOW_FILE)
    return load_network(build, stored, "", runtime, flow_dtype(runtime))


def load_hift(config: HiftConfig, checkpoint: Checkpoint, runtime: Runtime) -> Hift:
    """Always in float32: an error in the pitch adds up in the phase of all that follows."""
    stored = with_weights(checkpoint, HIFT_FILE)
    is_fine_tuned = any(name.startswith(_TRAINING_PREFIX) for name in stored.shapes())
    prefix = _TRAINING_PREFIX if is_fine_tuned else ""
    hift = load_network(lambda: Hift(config), stored, prefix, runtime, _float32(runtime))
    fold_weight_norm(hift)
    return hift


def _float32(runtime: Runtime) -> Dtype:
    """Choosing it also checks the device and turns TF32 off."""
    return choose_accurate_dtype(replace(runtime, dtype="float32"))
