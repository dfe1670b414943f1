"""Piper's word times and pronunciations, and its graph run in windows."""

import itertools
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from piper import PiperConfig, PiperVoice, espeakbridge

from voxfleet_services.families.piper.library import VoiceLibrary
from voxfleet_services.families.piper.network import PiperNetwork
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_services.tts import espeak
from voxfleet_services.tts.alignment import phonemise_words, split_words, spread_words
from voxfleet_services.tts.silence import audible
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.speech import Pronunciation, SynthesisTask

VOICE = "en_US-ljspeech-medium"


@pytest.fixture(scope="module")
def piper():
    return locate(ModelConfig(source=["rhasspy/piper-voices"]), Settings().cache_dir)


@pytest.fixture(scope="module")
def path(piper):
    return VoiceLibrary(piper.checkpoint).fetch(VOICE)


@pytest.fixture(scope="module")
def speak(piper):
    vocoder = piper.family.load_vocoder(piper.checkpoint, Runtime(cores=Cores(1)))
    vocoder._voices(VOICE)._config.noise_scale = vocoder._voices(VOICE)._config.noise_w_scale = 0
    return lambda text, **it: next(vocoder.synthesise(SynthesisTask(text=text, voice=VOICE, **it)))


@pytest.mark.accuracy
def test_windows_give_the_samples_of_the_whole_graph(path):
    config = PiperConfig.from_dict(json.loads(path.with_suffix(".onnx.json").read_bytes()))
    config = replace(config, noise_scale=0, noise_w_scale=0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    whole = PiperVoice(onnxruntime.InferenceSession(path, options), config)
    ids = whole.phonemes_to_ids(list(espeak.to_ipa("en-us", "A long and winding road " * 3)))
    samples, lengths = PiperNetwork(path, config).run(ids, threads=1)
    assert len(samples) > 3 * config.sample_rate
    np.testing.assert_allclose(samples, whole.phoneme_ids_to_audio(ids), atol=1e-4)
    assert (len(lengths), lengths.sum()) == (len(ids), len(samples))


def test_words_are_timed_across_sentences(speak):
    text = "Out of the 21 — go! [[Then]] stop."
    audio = speak(text)
    written = [text[word.start : word.end] for word in audio.words]
    assert written == ["Out", "of", "the", "21", "go!", "[[Then]]", "stop."]
    assert all(a.start_s < a.end_s <= b.start_s for a, b in itertools.pairwise(audio.words))
    sound = np.flatnonzero(np.abs(audio.samples) > 0.02) / audio.rate
    pause = np.diff(sound[sound > audio.words[4].start_s]).argmax() + sum(
        sound <= audio.words[4].start_s
    )
    heard = sound[[0, pause, pause + 1, -1]]
    first, *_, go, then, last = audio.words
    assert [first.start_s, go.end_s, then.start_s, last.end_s] == pytest.approx(heard, abs=0.1)


@pytest.mark.parametrize(("text", "gap_s"), [('"Go on."', 0.22), ("Go on,", 0.15), ("Go on", 0)])
def test_the_gap_after_a_chunk_suits_its_last_mark(speak, text, gap_s):
    audio = speak(text)
    quiet = len(audio.samples) - audible(audio.samples, audio.rate).stop
    assert quiet / audio.rate == pytest.approx(gap_s, abs=0.01)
    assert np.flatnonzero(np.abs(audio.samples) > 0.01)[0] / audio.rate < 0.08


def test_a_pronunciation_in_a_dictionarys_ipa_is_spoken(speak):
    given = Pronunciation(start=4, end=8, ipa="/ˈgræs/")
    assert speak("The W.C. grew.", pronunciations=[given]).pcm == speak("The grass grew.").pcm


@pytest.mark.parametrize(
    ("voice", "text", "expected"),
    [
        ("en-us", "of the one of the 1984", ["ʌv", "ðə", "wˈʌn", "ʌv", "ðə"]),
        ("de", "Es gibt 3 Äpfel", ["ɛs", "ɡˈiːpt", "drˈaɪ", "ˈɛpfəl"]),
        ("ru", "в доме с ним", ["v", "dˈomʲi", "s", "nʲˈim"]),
    ],
)
def test_phonemes_are_aligned_with_words_in_any_language(voice, text, expected):
    words = split_words(text, ())
    phonemes = phonemise_words(text, words, lambda it: espeak.to_ipa(voice, it), str)
    own = ["".join(each.symbol for each in phonemes if each.word == word) for word in words]
    assert own[: len(expected)] == expected


def test_a_voice_without_espeak_shares_its_sounds_among_the_characters():
    words = split_words("你好。", ())
    phonemes = spread_words(words[:2], ["n", "i", "3", "h", "ao", "3", "。"])
    assert [each.word for each in phonemes] == [words[0]] * 3 + [words[1]] * 3 + [None]


def test_espeak_is_not_initialised_again_after_piper_has_done_it(speak, monkeypatch):
    speak("Hi.")
    monkeypatch.setattr(
        espeakbridge, "initialize", lambda _: pytest.fail("it would corrupt memory")
    )
    espeak._initialise.cache_clear()
    assert espeak.to_ipa("en", "Hi") == "hˈaɪ"


def test_a_damaged_voice_is_named(path, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:100_000])
    (tmp_path / "cut.onnx.json").symlink_to(path.with_suffix(".onnx.json"))
    model = locate(ModelConfig(source=[str(tmp_path)]), tmp_path)
    with pytest.raises(SetupError, match=r"cannot load cut\.onnx"):
        model.family.load_vocoder(model.checkpoint, Runtime()).warm_up()
