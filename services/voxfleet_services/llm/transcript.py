"""Turns a model's tokens into a window's segments, with the family's parser."""

import statistics
from collections.abc import Sequence

from voxfleet_services.llm.prompt_format import TranscriptParser, Utterance
from voxfleet_services.llm.reply import ReplyReader
from voxfleet_services.texts import compression_ratio
from voxfleet_shared.messages import Finish, Token, TokenLogprob
from voxfleet_shared.transcription import DecodingOptions, Segment, Segments


class TranscriptReader:
    is_done = False

    def __init__(
        self, reply: ReplyReader, parser: TranscriptParser, decoding: DecodingOptions
    ) -> None:
        self._reply = reply
        self._parser = parser
        self._decoding = decoding
        self._segments: list[Segment] = []
        self._tokens: list[Token] = []
        self._logprobs: list[TokenLogprob] = []

    @property
    def has_news(self) -> bool:
        return bool(self._segments)

    def read(self, token: Token) -> None:
        self._reply.read(token)
        piece = self._reply.take()
        self._tokens.append(token)
        self._logprobs += piece.logprobs
        self._segments += map(self._segment, self._parser.feed(piece.content))

    def take(self, tokens: Sequence[Token] = (), ending: Finish | None = None) -> Segments:
        if ending:
            self._segments += map(self._segment, self._parser.finish())
        segments, self._segments = self._segments, []
        return Segments(tokens=tuple(tokens), ending=ending, segments=tuple(segments))

    def _segment(self, utterance: Utterance) -> Segment:
        """It gets the tokens since the segment before, markup and all."""
        tokens, logprobs = self._tokens, self._logprobs
        self._tokens, self._logprobs = [], []
        languages = self._decoding.languages
        return Segment(
            text=utterance.text,
            start=utterance.start,
            end=utterance.end,
            speaker=utterance.speaker,
            tokens=tuple(token.id for token in tokens),
            logprobs=tuple(logprobs),
            language=languages[0] if len(languages) == 1 else "",
            language_probability=0,
            temperature=self._decoding.temperature,
            avg_logprob=statistics.fmean([token.logprob for token in tokens] or [0]),
            compression_ratio=compression_ratio(utterance.text),
            no_speech_prob=0,
        )
