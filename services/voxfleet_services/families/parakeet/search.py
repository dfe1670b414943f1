"""Greedy search for a token-and-duration transducer (TDT), over a batch of windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxfleet_services.families.parakeet.config import ParakeetConfig
from voxfleet_services.nn.onnx_model import Array, Network


class Emission(NamedTuple):
    token: int
    frame: int
    duration: int
    """In frames."""
    logprob: float
    boost: float = 0.0
    """How many nats likelier the model's own choice was, if a keyword overruled it."""


@dataclass(frozen=True)
class Transducer:
    config: ParakeetConfig
    predictor: Network
    joint: Network

    def initial_state(self, rows: int) -> list[Array]:
        """The prediction and the LSTM's state before any token."""
        config = self.config
        shape = rows, 2 * config.num_decoder_layers, config.decoder_hidden_size
        return self.predictor(np.full(rows, config.blank_token_id), np.zeros(shape, np.float32))


def greedy_search(model: Transducer, windows: Sequence[Array]) -> list[list[Emission]]:
    """Each window is [frames, width]. One step takes each past a token or a run of blanks."""
    config = model.config
    frames = np.concatenate(windows)
    ends = np.cumsum([len(window) for window in windows])
    starts = ends - [len(window) for window in windows]
    at, symbols = starts.copy(), np.zeros(len(windows), int)
    predictions, states = model.initial_state(len(windows))
    emissions: list[list[Emission]] = [[] for _ in windows]
    while len(rows := np.flatnonzero(at < ends)):
        logprobs, duration_logprobs = model.joint(frames[at[rows]], predictions[rows])
        tokens = logprobs.argmax(1)
        durations = np.take(config.durations, duration_logprobs.argmax(1))
        is_token = tokens != config.blank_token_id
        for index in np.flatnonzero(is_token).tolist():
            row, token = rows[index], int(tokens[index])
            frame, logprob = int(at[row] - starts[row]), float(logprobs[index, token])
            emissions[row].append(Emission(token, frame, int(durations[index]), logprob))
        if len(moved := rows[is_token]):
            predictions[moved], states[moved] = model.predictor(tokens[is_token], states[moved])
        # The search must move on after a blank, and after too many tokens from one frame.
        symbols[rows] += 1
        steps = np.maximum(durations, ~is_token | (symbols[rows] >= config.max_symbols_per_step))
        at[rows] += steps
        symbols[rows[steps > 0]] = 0
    return emissions
