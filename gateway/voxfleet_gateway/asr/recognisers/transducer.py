"""The recogniser for Parakeet's architecture, with a fallback model for other languages.

Given a language that it does not know, a transducer writes nothing, or gibberish that it is unsure
of. Identifying the language of all audio first would take as long as transcribing it. So only the
phrases with such signs go to the fallback, whose text is kept if it shows the language wrong.
"""

import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import TypeAdapter

from voxfleet_gateway.asr.chunking import AudioWindow, VadChunker
from voxfleet_gateway.asr.recognisers.base import FALLBACKS, AsrClient
from voxfleet_gateway.asr.recognisers.confidence import (
    GIBBERISH_NATS_PER_TOKEN,
    NATS_PER_TOKEN,
    SHORT_SPEECH_S,
    costs_more,
    split_by_doubt,
    unwritten_seconds,
)
from voxfleet_gateway.asr.recognisers.encoder_decoder import EncoderDecoderRecogniser
from voxfleet_gateway.asr.transcript import MIN_GAP_S, Gap, GapCause, Hypothesis
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.messages import Capability, Priority
from voxfleet_shared.text import scripts_of
from voxfleet_shared.transcription import (
    DecodingOptions,
    LanguageSpan,
    ScoredText,
    TransducerText,
)

Result = Hypothesis | Gap

_MIN_UNSURE_S, _MIN_MISSED_S = 0.5, 1.0
_LONG_SPEECH_S = 5.0
_POSSIBLE, _LIKELY, _VERY_LIKELY, _CERTAIN = 0.2, 0.5, 0.75, 0.9
_FLUENT = 0.9
"""The probability that a text is in one language."""
_SURE_OF_WORD = 0.9
_REPLY = TypeAdapter(TransducerText)


class TransducerRecogniser:
    times_words = True
    takes_embeddings = False
    varies_names = False

    def chunker(self, window_seconds: float, vad: VadOptions | None) -> VadChunker:
        return VadChunker(window_seconds, vad or VadOptions())

    def transcribe(
        self, client: AsrClient, windows: AsyncIterator[AudioWindow], decoding: DecodingOptions
    ) -> AsyncGenerator[Result]:
        async def decode(window: AudioWindow) -> AsyncIterator[Result]:
            model, catalog = client.model, client.backend.catalog
            try:
                results = await _Router(_without_lost_fallback(client), decoding).decode(window)
            except UnavailableError:
                if not (model.fallback and catalog.failed_to_load(model.fallback.name)):
                    raise
                results = await _Router(_without_fallback(client), decoding).decode(window)
            for result in results:
                yield result

        return client.map_windows(decode, windows)


def _without_lost_fallback(client: AsrClient) -> AsrClient:
    """Only a job waits for a fallback whose workers have gone. Other requests go without it."""
    model, is_job = client.model, client.priority is Priority.BACKGROUND
    if not model.fallback or is_job or client.backend.catalog.is_served(model.fallback):
        return client
    return _without_fallback(client)


def _without_fallback(client: AsrClient) -> AsrClient:
    return replace(client, model=replace(client.model, fallback=None))


@dataclass(frozen=True)
class _Router:
    """Routes one window, and its parts."""

    client: AsrClient
    decoding: DecodingOptions
    opinions: dict[tuple[float, float], list[Result]] = field(default_factory=dict)
    """The fallback's results so far, by the start and end of their part."""

    async def decode(self, window: AudioWindow) -> list[Result]:
        text = await self.client.decode(window, self.decoding, _REPLY, exact=False, with_spans=True)
        text = _without_guess(text)
        if self.client.keeps_unsure_text:
            return _by_language(window, text)
        parts = split_by_doubt(window, text.words)
        if len(parts) == 1:
            [(_, is_doubtful)] = parts
            was_doubtful = (window.start_seconds, window.end_seconds) in self.opinions
            if is_doubtful or was_doubtful or not all(map(self._is_settled, text.language_spans)):
                return await self._settle(window, text)
        elif any(
            await gather_or_cancel(
                self._is_wrong(part, _within(text, window, part)) for part, doubt in parts if doubt
            )
        ):
            # Alone, a part is not drawn towards the language of the others.
            FALLBACKS.labels("split").inc()
            return list(itertools.chain(*await gather_or_cancel(self.decode(p) for p, _ in parts)))
        return _by_language(window, text)

    def _is_settled(self, span: LanguageSpan) -> bool:
        is_expected = span.language in (self.decoding.languages or [span.language])
        return is_expected and span.probability >= _LIKELY

    async def _is_wrong(self, window: AudioWindow, text: TransducerText) -> bool:
        if not self.client.model.fallback:
            return not text.words or costs_more(text.words, GIBBERISH_NATS_PER_TOKEN)
        return self._overrules(await self._second_opinion(window), window, text)

    async def _settle(self, window: AudioWindow, text: TransducerText) -> list[Result]:
        """Choose between the two models' texts for the whole window."""
        if not self.client.model.fallback:
            if costs_more(text.words, GIBBERISH_NATS_PER_TOKEN):
                return [Gap.over(window, GapCause.UNRECOGNISED)]
            return _by_language(window, text)
        opinion = await self._second_opinion(window)
        texts, expected = _texts(opinion), self.decoding.languages
        if self._overrules(opinion, window, text):
            unexpected = [each for each in texts if expected and each.language not in expected]
            # Made to write a language that is clearly not spoken, the fallback invents a text.
            if any(each.failure or each.language_probability < _CERTAIN for each in unexpected):
                return await self._fall_back(window, self.decoding)
            return opinion
        match text.language_spans, texts:
            case [span], [other] if other.language in (expected or self._own_languages):
                # A few words may sound more like their language than they look.
                needed = min(_VERY_LIKELY, 2 * span.probability)
                if span.probability < _FLUENT and other.language_probability >= needed:
                    spans = (span._replace(language=other.language),)
                    text = text.model_copy(update={"language_spans": spans})
        return _by_language(window, text)

    @property
    def _own_languages(self) -> Sequence[str]:
        return self.client.model.card.languages

    def _overrules(self, opinion: list[Result], window: AudioWindow, text: TransducerText) -> bool:
        """Whether the transducer missed the speech, or had its language or its script wrong."""
        texts, own = _texts(opinion), self._own_languages
        seconds = window.speech_seconds
        if not text.words:  # A shorter sound that neither model is sure of is seldom speech.
            return any(seconds >= _MIN_UNSURE_S or not each.failure for each in texts)
        needed = float(
            np.interp(seconds, (SHORT_SPEECH_S, _LONG_SPEECH_S), (_VERY_LIKELY, _LIKELY))
        )
        is_fluent = any(span.probability >= _FLUENT for span in text.language_spans)
        if costs_more(text.words, NATS_PER_TOKEN) and not is_fluent:
            needed = _POSSIBLE
        likely = [each for each in texts if each.language_probability >= needed]
        written = "".join(each.text for each in likely)
        unboosted = "".join(word.text for word in text.words if not word.boost)
        has_gap = unwritten_seconds(window, text.words).sum() >= _MIN_MISSED_S
        recovered = sum(len(each.text) for each in likely if not each.failure)
        return (
            any(each.language not in own for each in likely)
            or len({*_script(written), *_script(unboosted)}) > 1
            or (has_gap and recovered > 2 * len(text.text))
        )

    async def _second_opinion(self, window: AudioWindow) -> list[Result]:
        """A caller's language would hide that the speech is in another, so it is left out."""
        if (key := (window.start_seconds, window.end_seconds)) not in self.opinions:
            FALLBACKS.labels("model").inc()
            decoding = self.decoding
            if set(decoding.languages) <= set(self._own_languages):
                decoding = decoding.model_copy(update={"languages": ()})
            self.opinions[key] = await self._fall_back(window, decoding)
        return self.opinions[key]

    async def _fall_back(self, window: AudioWindow, decoding: DecodingOptions) -> list[Result]:
        async def only() -> AsyncIterator[AudioWindow]:
            yield window

        assert self.client.model.fallback
        catalog = self.client.backend.catalog
        model = await catalog.downloaded(self.client.model.fallback, Capability.TRANSCRIPTION)
        client = replace(self.client, model=model)
        return [
            replace(each, model=model.name) if isinstance(each, Hypothesis) else each
            async for each in EncoderDecoderRecogniser().transcribe(client, only(), decoding)
        ]


def _without_guess(text: TransducerText) -> TransducerText:
    """When audio ends with a clause, the model may guess the next word: "and", "but", "which"."""
    match text.words[-2:]:
        case (before, last) if before.text.endswith(",") and len(last.tokens) == 1:
            is_unsure = (last.probability or 0) < _SURE_OF_WORD
            if is_unsure and last.text.strip().isalpha() and last.text.islower():
                return text.part(0, len(text.words) - 1, 0)
    return text


def _texts(results: Sequence[Result]) -> list[ScoredText]:
    texts = (each.result for each in results if isinstance(each, Hypothesis))
    return [each for each in texts if isinstance(each, ScoredText) and each.text.strip()]


def _script(text: str) -> list[str]:
    return [script for script, _ in scripts_of(text).most_common(1)]


def _within(text: TransducerText, window: AudioWindow, part: AudioWindow) -> TransducerText:
    """The words of a `window`'s text that lie in a `part` of it, on that part's clock."""
    offset = part.start_seconds - window.start_seconds
    middles = [(word.start + word.end) / 2 for word in text.words]
    first, stop = np.searchsorted(middles, (offset, offset + part.seconds))
    return text.part(first, stop, offset)


def _by_language(window: AudioWindow, text: TransducerText) -> list[Result]:
    """One hypothesis for each span of a language, and a gap wherever speech has no text."""
    if not text.words:
        return [Gap.over(window, GapCause.MISSED)] * (window.speech_seconds >= MIN_GAP_S)
    spans, words = text.language_spans, text.words
    firsts = [span.first_word for span in spans]
    cuts = [(words[at - 1].end + words[at].start) / 2 for at in firsts[1:]]
    parts = [window.between(*it) for it in itertools.pairwise([0, *cuts, window.seconds + 1])]
    results: list[Result] = []
    for span, stop, part in zip(spans, [*firsts[1:], len(words)], parts, strict=True):
        own = text.part(span.first_word, stop, part.start_seconds - window.start_seconds)
        results.append(Hypothesis(part, own.model_copy(update={"language": span.language})))
    edges = [0, *(time for word in words for time in (word.start, word.end)), window.seconds]
    unwritten = unwritten_seconds(window, words).sum(axis=0)
    for space in np.flatnonzero(unwritten >= MIN_GAP_S).tolist():
        results.append(Gap.over(window.between(*edges[2 * space : 2 * space + 2]), GapCause.MISSED))
    return results
