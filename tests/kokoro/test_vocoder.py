"""Kokoro's audio and word times, from the real model."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from tests.support.kokoro import kokoro_folder, kokoro_model, kokoro_vocoder
from voxfleet_services.families.kokoro import vocoder
from voxfleet_services.families.kokoro.g2p import phonemise
from voxfleet_services.families.kokoro.network import MAX_PHONEMES, RATE
from voxfleet_shared.aliases import STOCK_VOICES
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.speech import SynthesisTask
from voxfleet_shared.voice_blends import parse_blend


def speak(text, voice="af_heart", **fields):
    parts = list(kokoro_vocoder().synthesise(SynthesisTask(text=text, voice=voice, **fields)))
    assert not any(part.words for part in parts[1:])
    return np.concatenate([part.samples for part in parts]), parts[0].words


def sound_s(samples):
    """When the sound starts and ends."""
    return np.flatnonzero(np.abs(samples) > 0.01)[[0, -1]] / RATE


def test_openais_names_have_distinct_voices_of_their_kind():
    card = kokoro_model().card
    stock = card.stock_voices["en"]
    assert len({stock[name] for name in STOCK_VOICES}) == 13
    prefixes = {"woman": ("af", "bf"), "man": ("am", "bm"), "british": ("bf", "bm")}
    assert all(stock[name].startswith(prefixes[kind]) for name, kind in STOCK_VOICES.items())
    assert (
        list(card.stock_voices) == list(card.voices) == ["en", "es", "fr", "hi", "it", "pt", "zh"]
    )


@pytest.mark.parametrize(
    ("text", "voice", "gap_s"),
    [
        ("Stop here.", "af_heart", 0.25),
        ("Stop here,", "bm_george", 0.13),
        ("Stop here", "af_nicole", 0.03),
    ],
)
def test_the_silence_around_a_chunk_suits_its_last_mark(text, voice, gap_s):
    samples, words = speak(text, voice)
    start, end = sound_s(samples)
    assert start < 0.08
    assert gap_s - 0.03 < len(samples) / RATE - end < gap_s + 0.12
    assert np.abs(samples[[0, -1]]).max() < 0.005
    assert [text[word.start : word.end] for word in words] == text.split()
    assert (words[0].start_s, words[-1].end_s) == pytest.approx((start, end), abs=0.13)


def test_a_streamed_chunk_has_the_same_words_and_length():
    text = "The children stayed inside."
    first, *rest = kokoro_vocoder().synthesise(
        SynthesisTask(text=text, voice="af_heart", eager=True)
    )
    samples, words = speak(text)
    assert rest
    assert sum(len(part.samples) for part in (first, *rest)) == pytest.approx(len(samples), abs=500)
    assert [it.end_s for it in first.words] == pytest.approx([it.end_s for it in words], abs=0.02)


def test_a_loud_voice_does_not_clip():
    samples, _ = speak("So we stop, then go", "am_fenrir")
    assert 0.8 < np.abs(samples).max() <= 0.9


def test_speed_is_the_models_own_and_is_what_was_asked():
    def seconds(speed):
        phonemes = phonemise("Count the boats on the lake.", "en-us")
        timed = kokoro_vocoder()._predict(phonemes, {"af_heart": 1}, speed).timed
        return timed[-2][1] - timed[0][1]

    speeds, normal = (0.8, 1.05, 1.2), seconds(1)
    assert [normal / seconds(speed) for speed in speeds] == pytest.approx(speeds, rel=0.04)


def test_a_blend_is_the_weighted_mean_of_its_voices(monkeypatch):
    network, styles = kokoro_vocoder()._network, []
    predict = network.predict
    monkeypatch.setattr(network, "predict", lambda *it: styles.append(it[1]) or predict(*it))
    blend = "af_bella(3)+am_puck"
    assert kokoro_vocoder().fetch(blend, or_default=False) == blend
    assert speak("Hi", blend)[0].any()
    row = len(phonemise("Hi", "en-us")) - 1
    bella, puck = (
        np.fromfile(kokoro_folder() / f"voices/{name}.bin", "<f4").reshape(-1, 256)[row]
        for name in ("af_bella", "am_puck")
    )
    np.testing.assert_allclose(styles, [0.75 * bella + 0.25 * puck], atol=1e-6)
    for unknown in ("af_bella+nobody", "../voices/af_bella", "jf_alpha"):
        with pytest.raises(InvalidRequestError, match="unknown voice"):
            kokoro_vocoder().fetch(unknown, or_default=True)


def test_a_blends_weights():
    assert parse_blend("a(2) + b + a(.5)+c(0)+d(0.5)") == {"a": 0.625, "b": 0.25, "d": 0.125}


@pytest.mark.parametrize(
    "name",
    ["a+", "+a", "a(-1)+b", "a(nan)", "a(1", "(2)", "a(0)", "a(1)(2)", "a+" * 8 + "a", "a" * 401],
)
def test_a_malformed_blend_is_refused(name):
    with pytest.raises(InvalidRequestError, match="A blend of voices"):
        parse_blend(name)


@pytest.mark.parametrize(
    "text", ["One more clause, " * 80, "word " * 300, "ha" * 90 + "7" * 300], ids=len
)
def test_too_many_phonemes_are_split_with_none_lost(text):
    phonemes = phonemise(text, "en-us")
    pieces = list(vocoder._split(phonemes))
    assert len(pieces) > 1
    assert all(50 < len(piece) <= MAX_PHONEMES for piece in pieces)
    kept = itertools.chain(*pieces)
    assert [it for it in kept if it.symbol != " "] == [it for it in phonemes if it.symbol != " "]
    assert "," not in text or all(piece[-1].symbol == "," for piece in pieces)


def test_a_split_chunks_words_are_timed_across_its_pieces(monkeypatch):
    monkeypatch.setattr(vocoder, "MAX_PHONEMES", 16)
    samples, words = speak("Come here. Sit down.")
    assert len(words) == 4
    pause = samples[round((words[1].end_s + 0.1) * RATE) : round((words[2].start_s - 0.1) * RATE)]
    assert np.abs(pause).max() < 0.02
    assert words[-1].end_s == pytest.approx(sound_s(samples)[1], abs=0.13)


def test_a_text_with_nothing_to_say_is_silent():
    samples, words = speak("… !")
    assert (samples.any(), words) == (False, ())


@pytest.mark.commands
def test_the_worker_does_without_torch():
    code = f"import sys, {vocoder.__name__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
