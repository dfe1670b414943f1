import contextlib
import itertools
import re
from http.client import HTTPConnection

import pytest

from tests.support.audio import RATE, silence, speak, upload, words
from tests.support.processes import wait_until

SENTENCES = {
    "kitchen": "The kitchen was warm, and it smelled of fresh bread.",
    "mountain": "Behind the mountain, the sky was slowly turning red.",
    "doctor": "A doctor came to the village twice in every week.",
    "library": "Nobody may speak loudly in the library after dinner.",
    "elephant": "We saw an elephant walking along the dusty road.",
    "bicycle": "She left her bicycle outside in the heavy rain.",
    "winter": "During the winter, the lake is covered with ice.",
}
PAUSES = (0.3, 0.6, 0.2, 1.5, 0.4, 0.3, 0.5, 0.2, 0.4, 45)


@pytest.fixture(scope="module")
def recording():
    """Over three minutes, and the keyword, start and end of each sentence."""
    parts, script, clock = [], [], 0
    sentences = itertools.islice(itertools.cycle(SENTENCES.items()), 28)
    for (keyword, sentence), pause in zip(sentences, itertools.cycle(PAUSES)):
        parts += [speak(sentence), silence(pause)]
        script.append((keyword, clock, clock + len(parts[-2]) / RATE))
        clock = script[-1][2] + pause
    return upload(*parts), script


@pytest.fixture(scope="module")
def verbose(fleet, recording):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    return fleet.transcribe(recording[0], language="en", **options)


def test_every_sentence_appears_once_at_its_own_time(recording, verbose):
    found = [word for word in verbose.words if words(word.word)[0] in SENTENCES]
    assert [words(word.word)[0] for word in found] == [keyword for keyword, _, _ in recording[1]]
    for word, (_, start, end) in zip(found, recording[1], strict=True):
        assert start <= word.start < word.end <= end
    assert all(a.start < a.end <= b.start for a, b in itertools.pairwise(verbose.words))


def test_subtitles_have_the_same_words(fleet, recording, verbose):
    body = fleet.transcribe(recording[0], language="en", response_format="srt")
    spoken = re.sub(r"(?m)^(\d+|.* --> .*)$", "", body)
    assert spoken.split() == verbose.text.split() == [word.word for word in verbose.words]
    assert "".join(segment.text for segment in verbose.segments) == verbose.text


@contextlib.contextmanager
def unanswered_request(fleet, file):
    """The client hangs up when the block ends."""
    form = {"data": {"model": "whisper-1"}, "files": {"file": file}}
    request = fleet.http.build_request("POST", "/v1/audio/transcriptions", **form)
    with contextlib.closing(HTTPConnection(request.url.host, request.url.port)) as connection:
        connection.request("POST", request.url.path, request.read(), request.headers)
        yield


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_work(fleet, stream):
    def windows_begun():
        return fleet.metric("voxfleet_embedding_lookups_total")

    before = windows_begun()
    file = upload(*[speak(), silence(4)] * 100)
    if stream:
        with fleet.transcribe(file, stream=True) as events:
            next(events)
    else:
        with unanswered_request(fleet, file):
            wait_until(lambda: windows_begun() > before)
    wait_until(lambda: not fleet.tasks("waiting") and not fleet.tasks("running"))
    fleet.transcribe(upload(speak()))
    assert windows_begun() - before < 60
    assert "Traceback" not in fleet.process.output
