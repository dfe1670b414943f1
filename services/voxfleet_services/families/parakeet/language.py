"""Parakeet does not say which language it wrote, so that is identified from its text."""

import itertools
from collections.abc import Sequence

from voxfleet_shared.language_id import identifier_for
from voxfleet_shared.text import ends_sentence
from voxfleet_shared.transcription import LanguageSpan, Word

_MIN_SENTENCE_WORDS = 4
_LIKELY, _RULED_OUT = 0.7, 0.02


class TextLanguageId:
    def __init__(self, languages: Sequence[str]) -> None:
        self._languages = languages
        self._model = identifier_for(languages)

    def spans(self, words: Sequence[Word], expected: Sequence[str]) -> tuple[LanguageSpan, ...]:
        """A new span starts only at a sentence that is certainly in another language."""
        pairs = enumerate(itertools.pairwise(words), 1)
        edges = [0, *(at for at, (a, b) in pairs if ends_sentence(a.text, b.text)), len(words)]
        main, certain = self._identify(words, ())[0], []
        for first, stop in itertools.pairwise(edges):
            probabilities = self._probabilities(words[first:stop])
            language = max(probabilities, key=probabilities.__getitem__)
            is_other = probabilities[language] >= _LIKELY and probabilities[main] < _RULED_OUT
            if stop - first >= _MIN_SENTENCE_WORDS and (language == main or is_other):
                certain.append((first, language))
        changes = [at for (_, a), (at, b) in itertools.pairwise(certain) if a != b]
        return tuple(
            LanguageSpan(first, *self._identify(words[first:stop], expected))
            for first, stop in itertools.pairwise([0, *changes, len(words)])
        )

    def _identify(self, words: Sequence[Word], expected: Sequence[str]) -> tuple[str, float]:
        """The likeliest `expected` language, unless the text rules them all out."""
        probabilities = self._probabilities(words)
        candidates = [it for it in expected if probabilities.get(it, 0) > _RULED_OUT]
        candidates = candidates or list(self._languages)
        language = max(candidates, key=probabilities.__getitem__)
        return language, probabilities[language] / sum(probabilities[it] for it in candidates)

    def _probabilities(self, words: Sequence[Word]) -> dict[str, float]:
        return dict(self._model.rank("".join(word.text for word in words)))
