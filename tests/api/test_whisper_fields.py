"""faster-whisper's fields and whisper-asr-webservice's queries, as far as they need no model."""

import io

import numpy as np
import pytest

from tests.support.audio import RATE, encode, tone
from voxfleet_gateway.asr.languages import language_name
from voxfleet_gateway.audio.pcm import RawPcm, is_raw
from voxfleet_gateway.schemas.asr_webservice import AsrQuery
from voxfleet_gateway.schemas.transcription import TranscriptionForm, TranslationForm
from voxfleet_shared.errors import InvalidRequestError, TooLargeError

FORMS = pytest.mark.parametrize("kind", [TranscriptionForm, TranslationForm])


def codes(notices):
    return [notice.code for notice in notices]


@FORMS
@pytest.mark.parametrize(
    ("hotwords", "keywords"),
    [
        ("Ada\xa0Lovelace,, Grafana \rk8s;\r\n", ["Ada Lovelace", "Grafana", "k8s"]),
        ("New York", ["New York"]),
        ("Grafana loki k8s Mimir", ["Grafana", "loki", "k8s", "Mimir"]),
        ("aws gcp ssh tls", ["aws", "gcp", "ssh", "tls"]),
        ("北京 上海 广州 Shenzhen", ["北京", "上海", "广州", "Shenzhen"]),
        ("Bank of New York Mellon", ["Bank of New York Mellon"]),
        ("10,000 Maniacs,U2", ["10,000 Maniacs", "U2"]),
        ("北京，上海、广州", ["北京", "上海", "广州"]),
        (["one, two", "two"], ["one", "two"]),
    ],
)
def test_hotwords_are_keywords(kind, hotwords, keywords):
    form = kind.parse({"model": "m", "hotwords": hotwords, "keywords": "own"})
    assert form.keywords == ["own", *keywords]


@FORMS
def test_the_prompt_has_another_name(kind):
    assert kind.parse({"model": "m", "initial_prompt": "Hi."}).prompt == "Hi."
    form = kind.parse({"model": "m", "initial_prompt": "Hi.", "prompt": "Hi.", "vad_filter": True})
    assert (form.prompt, form.chunking_strategy, form.notices) == ("Hi.", None, ())


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": "a", "initial_prompt": "b"}, "initial_prompt"),
        ({"vad_filter": "0", "chunking_strategy": {"type": "server_vad"}}, "vad_filter"),
        ({"word_timestamps": "maybe"}, "word_timestamps"),
        ({"hotwords": ",".join(f"w{n}x" for n in range(1001))}, "hotwords"),
        ({"hotwords": "x" * 1001}, "hotwords"),
        ({"beam_sise": "5"}, "beam_sise"),
    ],
)
def test_a_bad_field_is_named(fields, param):
    with pytest.raises(InvalidRequestError) as refused:
        TranscriptionForm.parse({"model": "m"} | fields)
    assert refused.value.param == param


@FORMS
def test_only_what_is_not_honoured_gets_a_warning(kind):
    met = {"beam_size": 1, "condition_on_previous_text": False, "patience": "1.0", "prefix": None}
    assert kind.parse({"model": "m", **met}).notices == ()
    unmet = {"beam_size": "5", "vad_parameters": {"threshold": "0.2"}, "word_timestamps": "true"}
    form = kind.parse({"model": "m", "response_format": "text", **unmet})
    assert codes(form.notices) == [f"{name}_ignored" for name in unmet]


def form_of(**fields):
    query, others = AsrQuery.parse_known(fields)
    return query.to_form(others)


def test_a_query_asks_for_speakers_only_with_diarize():
    assert not form_of(diarize="false", min_speakers="2")[0].wants_speakers
    form, notices = form_of(enable_diarization="true", max_speakers="3")
    assert (form.wants_speakers, form.max_speakers, notices) == (True, 3, [])
    form, notices = form_of(diarize="true", task="translate", return_speaker_embeddings="true")
    assert form.capability == "translation"
    assert codes(notices) == ["diarize_ignored", "return_speaker_embeddings_ignored"]


def test_a_query_takes_the_forms_fields_and_warns_of_others():
    form, [notice] = form_of(output="srt", max_line_width="20", beam_size="5", langauge="de")
    assert (form.max_line_width, codes(form.notices)) == (20, ["beam_size_ignored"])
    assert "'langauge'" in notice.message


def test_bazarr_finds_by_name_the_languages_whose_codes_it_lacks():
    assert [language_name(code) for code in ("jw", "haw")] == ["javanese", "hawaiian"]


def test_raw_samples_are_read_exactly_even_if_they_begin_like_an_mp3():
    pcm = np.array([-1025, 25744, -32768, 32767, 0], "<i2")
    file = io.BytesIO(pcm.tobytes() + b"\1")
    assert file.getvalue().startswith(b"\xff\xfb")
    assert is_raw(file)
    blocks = list(RawPcm(file, 1).blocks(2))
    assert [(len(it), it.dtype) for it in blocks] == [(2, "f"), (2, "f"), (1, "f")]
    assert (np.concatenate(blocks) * 2**15 == pcm).all()
    assert not is_raw(io.BytesIO(encode(tone(0.1))))


def test_raw_samples_have_the_limits_of_any_recording():
    with pytest.raises(TooLargeError, match="max_audio_s"):
        RawPcm(io.BytesIO(bytes(2 * RATE * 3)), 1)
    with pytest.raises(InvalidRequestError, match="empty"):
        RawPcm(io.BytesIO(), 1)
