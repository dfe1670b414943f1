"""Subtitles from the real frontend's words, at an even pace."""

import itertools

import pytest

from voxfleet_gateway.jobs.stored_words import store_words
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_gateway.tts.frontend.chunker import TextChunk, TextChunker
from voxfleet_gateway.tts.words import TimedWord
from voxfleet_shared.formats import TranscriptFormat


def cues(text, format="srt", normalize=True, language="en"):
    chunker, times = TextChunker(lambda *_: language, normalize), itertools.count(0, 0.25)
    chunks = [
        [TimedWord(it.text, it.offset, at := next(times), at + 0.25) for it in item.words]
        for item in [*chunker.feed(text), *chunker.finish()]
        if isinstance(item, TextChunk)
    ]
    words = store_words(text, chunks, normalize)
    written = words.subtitles(TranscriptFormat(format), next(times), CueLimits())
    blocks = written.removeprefix("WEBVTT\n\n").strip().split("\n\n")
    return [" ".join(block.split("\n")[2 if format == "srt" else 1 :]) for block in blocks]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Title\nsome text\n\n- one\n- two", ["Title", "some text", "one", "two"]),
        ("<h1>Title</h1><p>Fish &amp; <i>chips</i>.</p>", ["Title", "Fish & chips."]),
        ("Wait [pause:0.3s] for it.", ["Wait", "for it."]),
        ("It is **$5**, (_not_ `six`). Go!", ["It is $5, (not six).", "Go!"]),
        ('See "[the docs](http://a.example/b)".', ['See "the docs".']),
        ("It was un<b>believ</b>able.", ["It was unbelievable."]),
        ("Dr. Lee came — late.", ["Dr. Lee came — late."]),
        ("It was 5\xa0°C and\nfalling 😀 fast.", ["It was 5 °C and falling fast."]),
        (
            "When the long winter was over at last, we all went down to the river again.",
            ["When the long winter was over at last, we all went down to the river again."],
        ),
    ],
)
def test_cues_have_the_text_without_markup_and_end_where_the_speech_pauses(text, expected):
    assert cues(text) == expected


def test_signs_that_are_not_written_out_stay_in_the_cues():
    text = "Tom & Jerry say 5 < 6 + 1, up 3 %, then go."
    assert cues(text, normalize=False) == [text]


def test_each_language_keeps_its_spacing():
    assert cues("你好，世界。再见！", language="zh") == ["你好，世界。", "再见！"]
    assert cues("Il dit « oui ». Vraiment ?", language="fr") == ["Il dit « oui ».", "Vraiment ?"]


def test_text_is_never_taken_for_a_players_markup():
    text = "Use <b>this {\\an8}or a-->b"
    assert cues(text, "vtt", normalize=False) == ["Use &lt;b&gt;this {\\an8}or a--&gt;b"]
    assert cues(text, "srt", normalize=False) == ["Use ‹b›this (\\an8)or a--›b"]
    assert cues("Keep the dose < 5.") == ["Keep the dose < 5."]
