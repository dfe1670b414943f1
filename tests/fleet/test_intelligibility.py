"""Piper's speech through the fleet, as whisper-small hears it."""

import re

import pytest
from whisper_normalizer.english import EnglishTextNormalizer

from harness import corpus
from harness.processes import serve
from harness.sentences import VARIED

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    models = {
        "asr": {"source": "openai/whisper-small"},
        "voice": {"source": "rhasspy/piper-voices"},
    }
    with serve(tmp_path_factory.mktemp("hearing"), {"models": models}) as running:
        yield running


def heard_again(fleet, text):
    sound = fleet.speak(text, response_format="flac").content
    return fleet.transcribe(("speech.flac", sound), language="en", timeout=800).text


def test_fifty_varied_sentences(fleet):
    assert len(VARIED) == 50
    paragraphs = [" ".join(VARIED[at : at + 5]) for at in range(0, 50, 5)]
    error_rate = corpus.word_error_rate(
        paragraphs, [heard_again(fleet, each) for each in paragraphs]
    )
    print(f"WER {error_rate:.2f}%")
    assert error_rate < 5


def test_three_hundred_numbered_sentences_come_back_once_each_in_order(fleet):
    text = heard_again(fleet, " ".join(f"Page {number}." for number in range(1, 301)))
    numbers = re.findall(r"\d+", EnglishTextNormalizer()(text))
    assert list(map(int, numbers)) == list(range(1, 301))
