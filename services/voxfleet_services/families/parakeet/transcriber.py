"""Parakeet's decoder stage: encoder states in, one window's timed words out."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.parakeet.config import FRAMES_PER_SECOND, ParakeetConfig
from voxfleet_services.families.parakeet.int8 import load_exported, uses_int8
from voxfleet_services.families.parakeet.language import TextLanguageId
from voxfleet_services.families.parakeet.search import Emission, Transducer, greedy_search
from voxfleet_services.families.parakeet.tokenizer import ParakeetTokenizer
from voxfleet_services.family import AsrDecoderResult, EncodedWindow
from voxfleet_services.nn.onnx_model import Array
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.transcription import TranscribeTask, TransducerText, Word


class ParakeetTranscriber:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = ParakeetConfig.read(checkpoint)
        if uses_int8(runtime):  # A step is too short to share among threads.
            predictor, joint = (load_exported(checkpoint, it, 1) for it in ("predictor", "joint"))
            self._model, self.variant = Transducer(config, predictor, joint), "int8"
        else:
            from voxfleet_services.families.parakeet.pytorch import load_decoder

            self._model = Transducer(config, *load_decoder(checkpoint, runtime))
            self.variant = "float32"
        self._tokenizer = ParakeetTokenizer(checkpoint)
        self._language_id = TextLanguageId(self._tokenizer.languages)
        self.batch_size = runtime.batch_size or (4 if runtime.on_cpu else 64)

    def warm_up(self) -> None:
        states = np.zeros((1, self._model.config.decoder_hidden_size), np.float32)
        embeddings = {"states": states, "times": np.array([[0, 1 / FRAMES_PER_SECOND]])}
        self.transcribe([EncodedWindow(TranscribeTask(embeddings="", seconds=0), embeddings)])

    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[AsrDecoderResult]:
        states = [window.embeddings["states"] for window in windows]
        if not all(np.isfinite(each).all() for each in states):
            raise TaskFailedError("The encoder's output is not finite; try another dtype for it.")
        return list(map(self._finish, windows, greedy_search(self._model, states)))

    def _finish(self, window: EncodedWindow, emissions: Sequence[Emission]) -> TransducerText:
        groups, times = self._group_into_words(emissions), window.embeddings["times"]
        words = [self._word(group, times) for group in groups]
        decoding, logprobs = window.task.decoding, map(self._logprob, itertools.chain(*groups))
        return TransducerText(
            text="".join(word.text for word in words),
            language="",
            words=tuple(words),
            logprobs=tuple(logprobs) if decoding.with_logprobs else (),
            language_spans=self._language_id.spans(words, decoding.languages),
        )

    def _logprob(self, emission: Emission) -> TokenLogprob:
        piece = self._tokenizer.pieces[emission.token]
        return TokenLogprob(token=piece, bytes=tuple(piece.encode()), logprob=emission.logprob)

    def _group_into_words(self, emissions: Sequence[Emission]) -> list[list[Emission]]:
        groups: list[list[Emission]] = []
        for emission in emissions:
            piece = self._tokenizer.pieces.get(emission.token, "")
            if piece.startswith(" ") or (piece and not groups):
                groups.append([emission])
            elif piece:
                groups[-1].append(emission)
        return [group for group in groups if self._text(group).strip()]

    def _word(self, group: Sequence[Emission], times: Array) -> Word:
        # Punctuation comes late, and the model is less sure of it than of what was said.
        spoken = [it for it in group if any(map(str.isalnum, self._text([it])))] or group
        last = min(spoken[-1].frame + max(spoken[-1].duration, 1), len(times)) - 1
        return Word(
            text=self._text(group),
            start=times[spoken[0].frame, 0],
            end=times[last, 1],
            tokens=tuple(it.token for it in group),
            probability=math.exp(sum(it.logprob for it in spoken)),
        )

    def _text(self, emissions: Sequence[Emission]) -> str:
        return "".join(self._tokenizer.pieces[it.token] for it in emissions)
