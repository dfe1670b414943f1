"""Turns an LLM's tokens into a window's segments, with the family's parser."""

import statistics
from collections.abc import Sequence

from voxfleet_services.llm.detokenizer import ChatDetokenizer
from voxfleet_services.llm.prompt_format import ParsedSegment, TranscriptParser
from voxfleet_shared.messages import Finish, Token, TokenLogprob
from voxfleet_shared.transcription import (
    DecodingOptions,
    SegmentsDelta,
    TimedSegment,
    compression_ratio,
)


class TranscriptReader:
    is_done = False

    def __init__(
        self, reply: ChatDetokenizer, parser: TranscriptParser, decoding: DecodingOptions
    ) -> None:
        self._reply = reply
        self._parser = parser
        self._decoding = decoding
        self._segments: list[TimedSegment] = []
        self._tokens: list[Token] = []
        self._logprobs: list[TokenLogprob] = []

    @property
    def has_output(self) -> bool:
        return bool(self._segments)

    def read(self, token: Token) -> None:
        self._reply.read(token)
        piece = self._reply.take()
        self._tokens.append(token)
        self._logprobs += piece.logprobs
        self._segments += map(self._segment, self._parser.feed(piece.content))

    def take(self, tokens: Sequence[Token] = (), ending: Finish | None = None) -> SegmentsDelta:
        if ending:
            self._segments += map(self._segment, self._parser.finish())
        segments, self._segments = self._segments, []
        return SegmentsDelta(tokens=tuple(tokens), ending=ending, segments=tuple(segments))

    def _segment(self, utterance: ParsedSegment) -> TimedSegment:
        """A segment takes every token since the one before it, including markup."""
        tokens, logprobs = self._tokens, self._logprobs
        self._tokens, self._logprobs = [], []
        languages = self._decoding.languages
        return TimedSegment(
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
