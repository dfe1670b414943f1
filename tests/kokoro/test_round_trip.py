"""Speech and its word times through a fleet, as Parakeet hears them."""

import base64
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher

import numpy as np
import pytest

from tests.support import corpus
from tests.support.kokoro import kokoro_folder
from tests.support.processes import serve
from tests.support.sentences import VARIED
from tests.support.voices import SOURCE

VOICES = ("af_heart", "am_michael", "bf_emma", "bm_george")
MAX_WER, MAX_TIME_ERROR_S = 2, 0.08


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    sources = {
        "parakeet": "nvidia/parakeet-tdt-0.6b-v3",
        "kokoro": str(kokoro_folder()),
        "piper": SOURCE,
    }
    models = {name: {"source": source, "threads": 1} for name, source in sources.items()}
    with serve(tmp_path_factory.mktemp("kokoro"), {"models": models}, seconds=500) as running:
        yield running


def round_trip(fleet, text, model, voice, **fields):
    """Our words, and Parakeet's reply."""
    fields |= {"stream_format": "sse", "timestamp_granularities": ["word"]}
    body = {"input": text, "model": model, "voice": voice, "response_format": "wav"} | fields
    reply = fleet.http.post("/v1/audio/speech", json=body).raise_for_status()
    events = [json.loads(each) for each in re.findall(r"(?m)^data: (\{.*)", reply.text)]
    audio = b"".join(base64.b64decode(event.get("audio", "")) for event in events)
    timed = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    words = [word for event in events for word in event.get("words", ())]
    return words, fleet.transcribe(("speech.wav", audio), "parakeet", **timed)


def score(fleet, sentences, model, voice, **fields):
    """The transcripts, and the median distance between the words' starts and between their ends."""

    def plain(word):
        return re.sub(r"\W", "", word.lower())

    with ThreadPoolExecutor(2) as pool:
        results = list(
            pool.map(lambda it: round_trip(fleet, it, model, voice, **fields), sentences)
        )
    errors = []
    for ours, reply in results:
        spellings = [plain(it["word"]) for it in ours], [plain(it.word) for it in reply.words]
        for a, b, size in SequenceMatcher(None, *spellings).get_matching_blocks():
            pairs = zip(ours[a : a + size], reply.words[b : b + size], strict=True)
            errors += [
                (said["start"] - heard.start, said["end"] - heard.end) for said, heard in pairs
            ]
    assert len(errors) > 0.8 * len(" ".join(sentences).split())
    texts, medians = [reply.text for _, reply in results], np.median(np.abs(errors), axis=0)
    error_rate = corpus.word_error_rate(sentences, texts)
    print(f"{voice}: WER {error_rate:.2f}%, starts and ends within {np.rint(1000 * medians)} ms")
    return texts, medians


def some_sentences(seed, count):
    return random.Random(seed).sample(VARIED, count)


@pytest.mark.listening
@pytest.mark.parametrize("voice", VOICES)
def test_fifty_varied_sentences(fleet, voice):
    texts, medians = score(fleet, VARIED, "kokoro", voice)
    assert corpus.word_error_rate(VARIED, texts) < MAX_WER
    assert max(medians) < MAX_TIME_ERROR_S


@pytest.mark.listening
@pytest.mark.parametrize("voice", ["alloy", "echo", "fable"])
def test_pipers_word_times_in_fifty_varied_sentences(fleet, voice):
    assert max(score(fleet, VARIED, "piper", voice)[1]) < MAX_TIME_ERROR_S


@pytest.mark.accuracy
def test_some_of_the_varied_sentences_in_each_voice(fleet):
    said, heard = [], []
    for voice in VOICES:
        sentences = some_sentences(voice, 5)
        texts, medians = score(fleet, sentences, "kokoro", voice)
        assert max(medians) < MAX_TIME_ERROR_S
        said, heard = said + sentences, heard + texts
    assert corpus.word_error_rate(said, heard) < MAX_WER


@pytest.mark.accuracy
def test_pipers_word_times(fleet):
    assert max(score(fleet, some_sentences("piper", 8), "piper", "alloy")[1]) < MAX_TIME_ERROR_S


@pytest.mark.accuracy
def test_a_short_first_word_is_heard_at_speed(fleet):
    sentences = ["The library closes at noon.", "They couldn't agree on a name."]
    texts, medians = score(fleet, sentences, "kokoro", "am_fenrir", speed=1.3)
    assert corpus.word_error_rate(sentences, texts) == 0
    assert max(medians) < MAX_TIME_ERROR_S


@pytest.mark.accuracy
@pytest.mark.parametrize(
    ("voice", "text"),
    [
        ("ef_dora", "Mañana vamos a la playa con los niños, si no llueve."),
        ("ff_siwis", "Les enfants ont trouvé un petit chat dans le jardin."),
        ("if_sara", "Stasera mangiamo una pizza con gli amici di mio fratello."),
        ("pf_dora", "Minha mãe não gosta de viajar durante o inverno."),
    ],
)
def test_other_languages(fleet, voice, text):
    texts, medians = score(fleet, [text], "kokoro", voice)
    assert corpus.character_error_rate([text], texts) < 5
    assert max(medians) < 1.5 * MAX_TIME_ERROR_S  # Of only ten words, in Parakeet's steps of 80 ms.
