"""Human recordings, with faster-whisper as the measure of what the weights can do."""

import itertools

import numpy as np
import openai
import pytest

from tests.support.audio import RATE, decode, silence, upload, words
from tests.support.corpus import character_error_rate, word_error_rate
from tests.support.needs import recordings
from tests.support.peer import faster_whisper
from voxfleet_services.runtime.cpu import usable_cores

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def peer():
    with faster_whisper("openai/whisper-base") as model:
        yield model


def spoken_in(language):
    rows = recordings("short" if language == "en" else "multilingual")
    return [row for row in rows if row["language"] == language][:3]


def test_every_format_behaves_as_its_row_says(fleet, subtests):
    for row in recordings("formats"):
        with subtests.test(row["audio"].name):
            if row["expect"] == "error":
                with pytest.raises(openai.BadRequestError) as caught:
                    fleet.transcribe(row["audio"])
                assert caught.value.param == "file"
            else:
                assert words(fleet.transcribe(row["audio"]).text) == words(row.get("text", ""))


@pytest.mark.parametrize(
    ("name", "options", "error_rate", "margin"),
    [
        ("short", {"language": "en"}, word_error_rate, 0.5),
        ("long", {"language": "en"}, word_error_rate, 0.5),
        ("multilingual", {}, character_error_rate, 2),
    ],
)
def test_as_accurate_as_faster_whisper(fleet, peer, name, options, error_rate, margin):
    rows = recordings(name)
    references = [row["text"] for row in rows]
    ours = [fleet.transcribe(row["audio"], "whisper-base", **options).text for row in rows]
    # A worker for each core, since a thread pool that contends with another suite is far slower.
    theirs, _ = peer.transcribe_all([row["audio"] for row in rows], usable_cores(), **options)
    assert error_rate(references, ours) <= error_rate(references, theirs) + margin
    if name == "short":  # The default model makes half the errors.
        default = [fleet.transcribe(row["audio"], **options).text for row in rows]
        assert error_rate(references, default) <= error_rate(references, theirs) / 2


@pytest.mark.parametrize(
    ("languages", "pause", "options"),
    [
        (("de", "es"), 0.3, {}),
        (("en", "ru"), 0.5, {}),
        (("zh", "en"), 1, {"languages": ["en", "zh"]}),
    ],
)
def test_a_recording_that_alternates_languages_keeps_both(fleet, languages, pause, options):
    rows = [*itertools.chain(*zip(*map(spoken_in, languages), strict=True))]
    parts = [np.concatenate([decode(row["audio"].read_bytes()), silence(pause)]) for row in rows]
    reply = fleet.transcribe(upload(*parts), response_format="verbose_json", **options)
    turns = [code for code, _ in itertools.groupby(each.language for each in reply.segments)]
    assert turns == [row["language"] for row in rows]
    assert character_error_rate([" ".join(row["text"] for row in rows)], [reply.text]) < 15


def test_a_sentence_that_whisper_skips_is_recovered(fleet):
    [row] = [row for row in recordings("speakers") if row["audio"].stem == "two_speakers"]
    assert "the living source of nearly all" in fleet.transcribe(row["audio"], "whisper-base").text


@pytest.mark.parametrize("gain", [0.1, 1])
def test_a_quiet_or_repeated_sentence_is_kept(fleet, gain):
    first, second = (decode(row["audio"].read_bytes()) for row in spoken_in("en")[:2])
    parts = [first, second * gain, first] if gain < 1 else [first, first]
    text = fleet.transcribe(upload(*(x for part in parts for x in (part, silence(0.5))))).text
    assert text.count("so silly") == 2
    assert ("accusing people" in text) == (gain < 1)


def test_a_brief_phrase_in_another_language_is_kept(fleet):
    english, russian = (decode(spoken_in(code)[0]["audio"].read_bytes()) for code in ("en", "ru"))
    parts = english, silence(1), russian[-2 * RATE :], silence(1), english
    assert "попробуйте" in fleet.transcribe(upload(*parts)).text


def test_noisy_english_is_not_taken_for_another_language(fleet):
    [row] = [row for row in recordings("speakers") if row["audio"].stem == "meeting_dev01"]
    start = decode(row["audio"].read_bytes())[: 7 * RATE]
    reply = fleet.transcribe(upload(start), model="whisper-base")
    assert [language.code for language in reply.languages] == ["en"]


def test_one_language_is_not_split_at_its_pauses(fleet):
    def splits():
        return fleet.metric("voxfleet_windows_redone_total", remedy="split")

    before, start = splits(), decode(recordings("long")[0]["audio"].read_bytes())[: 16 * RATE]
    fleet.transcribe(upload(start), model="whisper-base")
    assert splits() == before


def test_detection_stays_within_the_candidates(fleet):
    reply = fleet.transcribe(spoken_in("de")[0]["audio"], "whisper-base", languages=["nl", "fr"])
    assert {language.code for language in reply.languages} <= {"nl", "fr"}


@pytest.mark.parametrize(("tag", "expected"), [("zh-Hans", "通车"), ("zh-Hant", "通車")])
def test_chinese_comes_in_the_script_asked_for(fleet, tag, expected):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    reply = fleet.transcribe(spoken_in("zh")[0]["audio"], language=tag, **options)
    assert expected in reply.text
    assert "".join(word.word for word in reply.words) == reply.text.replace(" ", "")


def test_translation_into_english(fleet):
    reply = fleet.sdk.audio.translations.create(
        file=spoken_in("es")[1]["audio"], model="whisper-1", response_format="verbose_json"
    )
    assert reply.language == "english"
    assert {"people", "messages"} <= set(words(reply.text))
