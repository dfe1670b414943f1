"""Kokoro's network: phoneme ids and a style in, durations and audio out.

The published ONNX graph defines it. `conversion` cuts that graph around the generator's residual
blocks, which `resblocks` runs faster, and the samples stay the same to within rounding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.kokoro.export import export
from voxfleet_services.families.kokoro.resblocks import Conditioning, ResBlock, cache_kernels
from voxfleet_services.nn.onnx_model import SPIN_US, Array, open_session
from voxfleet_services.nn.winograd import Floats
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import ThreadTeam
from voxfleet_shared.memory import release_memory

RATE = 24_000
FRAME_SAMPLES = 600
MAX_PHONEMES = 510

_BLOCKS = [[f"resblocks.{3 * stage + each}" for each in range(3)] for stage in range(2)]
_FRAME_ROWS = 120
"""In the generator's second upsampling stage."""
_DECODER_STYLE = slice(128)
_OPENING_SHARE = 0.2
"""The opening plays while the second stage runs on the whole chunk, which takes about half that."""
_MIN_OPENING_FRAMES = 20
_LONG_FRAMES = 320
"""A shorter chunk's memory is kept for the next, which would otherwise wait for page faults."""
_SAMPLING_ROWS = 24, 97
"""The statistics are estimated from this many rows in each so many: a prime, against aliasing."""


@dataclass(frozen=True)
class Prosody:
    durations: NDArray[np.int64]
    """In frames: of the leading pad, each phoneme, and the trailing pad."""
    text: Floats
    pitch: Floats
    energy: Floats
    style: Floats


class KokoroNetwork:
    """Any number of threads may call it at once, and they share the cores."""

    variant = "float32, always on the CPU"

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        folder, cores = export(checkpoint, runtime), runtime.cores
        threadpool_limits(1, "blas")  # Its own threads would compete with the team's.
        cache_kernels(checkpoint.cache_dir)
        self._team = ThreadTeam(cores)
        self._blocks = {path.stem: ResBlock(path, self._team) for path in folder.glob("*.npy")}
        sizes = {1, max(1, cores.max_threads // 2), cores.max_threads}
        self._sessions = {
            path.stem: {size: open_session(path, size, SPIN_US, arena=False) for size in sizes}
            for path in folder.glob("*.onnx")
        }

    def predict(self, phonemes: Sequence[int], style: Floats, speed: float) -> Prosody:
        """`phonemes` has no pads, and `style` is one row of a voice, [256]."""
        inputs = np.array([[0, *phonemes, 0]], np.int64), style[None]
        with self._team.shared():
            durations, states = self._run("durations", *inputs, np.ones(1, np.float32))
            durations = _at_speed(durations, speed)
            text, pitch, energy = self._run("prosody", *inputs, durations, states)
        return Prosody(durations, text, pitch, energy, style)

    def decode(self, prosody: Prosody, frames: range, stream: bool) -> Iterator[Floats]:
        """The audio of these frames: with `stream`, in parts, of which the first comes early.

        The other frames are decoded too, since AdaIN normalises over all of them, silent or not.
        """
        style, total = prosody.style[_DECODER_STYLE], int(prosody.durations.sum())
        opening_end = frames.start + max(_MIN_OPENING_FRAMES, round(_OPENING_SHARE * total))
        start, stop = frames.start * FRAME_SAMPLES, frames.stop * FRAME_SAMPLES
        with self._team.shared():
            x, source = self._first_stage(prosody)
        fade = np.zeros(0, np.float32)
        if stream and opening_end < total // 2 < frames.stop:
            with self._team.shared():
                opening = self._opening(x, source, style, opening_end)
            yield opening[start:-FRAME_SAMPLES]
            start, fade = len(opening) - FRAME_SAMPLES, opening[-FRAME_SAMPLES:]
        with self._team.shared():
            rest = self._second_stage(x, source, _over_all_rows(x, style))[start:stop]
        del x, source
        if total > _LONG_FRAMES:
            release_memory()
        rest[: len(fade)] += (fade - rest[: len(fade)]) * np.linspace(1, 0, len(fade))
        yield rest

    def _first_stage(self, prosody: Prosody) -> tuple[Floats, Floats]:
        """The inputs of the second: the upsampled signal, and the harmonic source's features."""
        style = prosody.style[_DECODER_STYLE]

        def decoder() -> list[Array]:
            inputs = prosody.text, prosody.pitch, prosody.energy, prosody.style[None]
            return self._run("decoder", *inputs)

        def source() -> list[Array]:
            [first], [second] = self._run("source", prosody.pitch)
            return [self._sum_blocks(["noise_res.0"], first, _over_all_rows(first, style)), second]

        # The source's STFT can use only one thread, so the decoder runs beside it.
        decoded, sourced = self._team.side_by_side(decoder, source)
        x = decoded[0][0] + sourced[0]
        [[x]] = self._run(
            "upsample", self._sum_blocks(_BLOCKS[0], x, _over_all_rows(x, style))[None]
        )
        return x, sourced[1]

    def _second_stage(self, x: Floats, source: Floats, conditioning: Conditioning) -> Floats:
        mixed = self._sum_blocks(["noise_res.1"], source, conditioning)
        mixed += x
        [[samples]] = self._run("istft", self._sum_blocks(_BLOCKS[1], mixed, conditioning)[None])
        return np.asarray(samples)

    def _opening(self, x: Floats, source: Floats, style: Floats, frames: int) -> Floats:
        """The first frames alone, with the statistics of the rest estimated from a sample."""
        rows, (run, period) = np.arange(len(x)), _SAMPLING_ROWS
        is_opening = rows < (frames + 1) * _FRAME_ROWS  # The last frame is only context.
        kept = is_opening | (rows % period < run)
        weights = np.where(is_opening, 1, period / run)[kept].astype(np.float32)
        conditioning = Conditioning(style, weights / weights.sum())
        return self._second_stage(x[kept], source[kept], conditioning)[: frames * FRAME_SAMPLES]

    def _sum_blocks(self, names: Sequence[str], x: Floats, conditioning: Conditioning) -> Floats:
        blocks, moments = [self._blocks[name] for name in names], conditioning.moments(x)
        total = blocks[0](x, moments, conditioning)
        for block in blocks[1:]:
            total += block(x, moments, conditioning)
        total += sum(block.bias for block in blocks)
        return total

    def _run(self, graph: str, *inputs: Array) -> list[Array]:
        sessions, threads = self._sessions[graph], self._team.size()
        session = sessions[max(size for size in sessions if size <= threads)]
        names = (slot.name for slot in session.get_inputs())
        return list(session.run(None, dict(zip(names, inputs, strict=True))))


def _at_speed(durations: NDArray[np.int64], speed: float) -> NDArray[np.int64]:
    """Scale where each phoneme ends, leaving it at least a frame.

    The graph's own speed input rounds each duration, of about two frames, and misses by up to 10%.
    The leading pad is not scaled, because a short first word is spoken partly within it.
    """
    ends = durations[0] + np.rint((np.cumsum(durations) - durations[0]) / speed).astype(np.int64)
    least = np.arange(len(ends))
    return np.diff(np.maximum.accumulate(ends - least) + least, prepend=0)


def _over_all_rows(x: Floats, style: Floats) -> Conditioning:
    return Conditioning(style, np.full(len(x), 1 / len(x), np.float32))
