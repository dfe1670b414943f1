"""Piper's speech through the fleet, as Whisper transcribes it."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from whisper_normalizer.english import EnglishTextNormalizer

from tests.support import corpus
from tests.support.audio import encode
from tests.support.processes import serve
from tests.support.sentences import VARIED
from tests.support.speech import RATE, samples

pytestmark = [pytest.mark.listening, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    models = {
        "asr": {"source": "openai/whisper-small"},
        "quick": {"source": "openai/whisper-base"},
        "voice": {"source": "rhasspy/piper-voices"},
    }
    with serve(tmp_path_factory.mktemp("listening"), {"models": models}) as running:
        yield running


def round_trip(fleet, text):
    sound = fleet.speak(text, response_format="flac").content
    return fleet.transcribe(("speech.flac", sound), language="en").text


def test_fifty_varied_sentences(fleet):
    assert len(VARIED) == 50
    paragraphs = [" ".join(VARIED[at : at + 5]) for at in range(0, 50, 5)]
    error_rate = corpus.word_error_rate(
        paragraphs, [round_trip(fleet, each) for each in paragraphs]
    )
    print(f"WER {error_rate:.2f}%")
    assert error_rate < 5


def test_three_hundred_numbered_sentences_come_back_once_each_in_order(fleet):
    sound = samples(fleet.speak(" ".join(f"Page {number}." for number in range(1, 301))))
    audible = np.flatnonzero(sound)
    sentences = np.split(sound, audible[1:][np.diff(audible) > 0.14 * RATE])
    assert len(sentences) == 300

    def number_in(sentence):
        text = fleet.transcribe(
            ("page.wav", encode(sentence, rate=RATE)), "quick", language="en"
        ).text
        return "".join(re.findall(r"\d", EnglishTextNormalizer()(text)))

    with ThreadPoolExecutor(4) as pool:
        transcribed = list(pool.map(number_in, sentences))
    # Each is transcribed alone, so an ASR error is one miss, and a swap is two that match.
    wrong = {str(place): said for place, said in enumerate(transcribed, 1) if said != str(place)}
    print(f"wrong: {wrong}")
    assert len(wrong) <= 15
    assert not [place for place, said in wrong.items() if wrong.get(said) == place]
