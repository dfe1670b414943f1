"""Parakeet's decoder stage: encoder states in, one window's timed words out."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.parakeet.boosting import Found, boosted_search
from voxfleet_services.families.parakeet.config import FRAMES_PER_SECOND, ParakeetConfig
from voxfleet_services.families.parakeet.int8 import load_exported
from voxfleet_services.families.parakeet.keywords import KeywordTrie
from voxfleet_services.families.parakeet.language import TextLanguageId
from voxfleet_services.families.parakeet.search import Emission, Transducer, greedy_search
from voxfleet_services.families.parakeet.tokenizer import ParakeetTokenizer
from voxfleet_services.family import AsrDecoderResult, EncodedWindow
from voxfleet_services.nn.onnx_model import Array, uses_int8
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.transcription import TranscribeTask, TransducerText, Word

_CACHED_TRIES = 16
"""One of 1,000 words takes 0.3 MB, and the largest that a request can make about 11."""
_MAX_WORDS_PER_FRAME = 2
"""A frame lasts 80 ms, so in real speech even two seldom start in one."""


class _Piece(NamedTuple):
    text: str
    """The token's own, unless it is part of a term that is spelt otherwise."""
    emission: Emission


class ParakeetTranscriber:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = ParakeetConfig.read(checkpoint)
        if uses_int8(runtime):  # A step is too short to share among threads.
            predictor, joint = (
                load_exported(checkpoint, it, Cores(1)) for it in ("predictor", "joint")
            )
            self._model, self.variant = Transducer(config, predictor, joint), "int8"
        else:
            from voxfleet_services.families.parakeet.pytorch import load_decoder

            self._model = Transducer(config, *load_decoder(checkpoint, runtime))
            self.variant = "float32"
        self._tokenizer = ParakeetTokenizer(checkpoint)
        self._trie = functools.lru_cache(_CACHED_TRIES)(
            functools.partial(KeywordTrie, self._tokenizer)
        )
        self._language_id = TextLanguageId(self._tokenizer.languages)
        self.batch_size = runtime.batch_size or (4 if runtime.on_cpu else 64)

    def warm_up(self) -> None:
        states = np.zeros((1, self._model.config.decoder_hidden_size), np.float32)
        embeddings = {"states": states, "times": np.array([[0, 1 / FRAMES_PER_SECOND]])}
        self.transcribe([EncodedWindow(TranscribeTask(embeddings="", seconds=0), embeddings)])

    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[AsrDecoderResult]:
        states = [window.finite_states() for window in windows]
        options = (window.task.decoding for window in windows)
        tries = [self._trie(each.keywords, each.prompt) for each in options]
        pieces: dict[int, list[_Piece]] = {}
        if plain := [n for n, trie in enumerate(tries) if not trie.terms]:
            results = greedy_search(self._model, [states[n] for n in plain])
            pieces |= zip(plain, map(self._spell, results), strict=True)
        if boosted := [n for n, trie in enumerate(tries) if trie.terms]:
            best = boosted_search(self._model, [(states[n], tries[n]) for n in boosted])
            pieces |= zip(
                boosted, (self._spell(it.emissions, it.found) for it in best), strict=True
            )
        return [self._finish(window, pieces[n]) for n, window in enumerate(windows)]

    def _spell(self, emissions: Sequence[Emission], found: Sequence[Found] = ()) -> list[_Piece]:
        """Control tokens have no text, and are left out."""
        own = [self._tokenizer.pieces.get(each.token, "") for each in emissions]
        texts = own.copy()
        for term, first, stop in found:  # A phrase comes after any term inside it, and prevails.
            texts[first:stop] = term.respell(own[first:stop])
        return list(itertools.compress(map(_Piece, texts, emissions), own))

    def _finish(self, window: EncodedWindow, pieces: Sequence[_Piece]) -> TransducerText:
        groups, times = _without_loops(_group_into_words(pieces)), window.embeddings["times"]
        words = [_word(group, times) for group in groups]
        decoding, logprobs = window.task.decoding, map(_logprob, itertools.chain(*groups))
        return TransducerText(
            text="".join(word.text for word in words),
            language="",
            words=tuple(words),
            logprobs=tuple(logprobs) if decoding.with_logprobs else (),
            language_spans=self._language_id.spans(words, decoding.languages),
        )


def _logprob(piece: _Piece) -> TokenLogprob:
    text, emission = piece
    return TokenLogprob(token=text, bytes=tuple(text.encode()), logprob=emission.logprob)


def _group_into_words(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    groups: list[list[_Piece]] = []
    for piece in pieces:
        if piece.text.startswith(" ") or not groups:
            groups.append([])
        groups[-1].append(piece)
    return [group for group in groups if any(piece.text.strip() for piece in group)]


def _without_loops(words: Sequence[list[_Piece]]) -> list[list[_Piece]]:
    """A search that sticks on a frame repeats a word or invents a phrase. Keep only its first."""
    kept = []
    for _, run in itertools.groupby(words, lambda word: word[0].emission.frame):
        first, *others = run
        repeats = others and others[0][0].text == first[0].text
        kept += [first] if repeats or len(others) >= _MAX_WORDS_PER_FRAME else [first, *others]
    return kept


def _word(group: Sequence[_Piece], times: Array) -> Word:
    emissions = [piece.emission for piece in group]
    # Punctuation comes late, and the model is less sure of it than of what was said.
    spoken = [it for text, it in group if not text or any(map(str.isalnum, text))] or emissions
    last = min(spoken[-1].frame + max(spoken[-1].duration, 1), len(times)) - 1
    return Word(
        text="".join(piece.text for piece in group),
        start=times[spoken[0].frame, 0],
        end=times[last, 1],
        tokens=tuple(it.token for it in emissions),
        probability=math.exp(sum(it.logprob for it in spoken)),
        boost=sum(it.boost for it in spoken),
    )
