import openai
import pytest

from tests.support.audio import speak, upload

ROUTE = "/v1/audio/transcriptions"
TOO_MANY_KEYWORDS = {"model": "whisper-base", "keywords[]": [f"term{n}" for n in range(200)]}


def refusal(response, status=400):
    assert response.status_code == status
    assert response.headers["x-request-id"]
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["type"] == "invalid_request_error"
    return error


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"model": ""}, "model", "missing required field 'model'"),
        ({"langauge": "en"}, "langauge", "did you mean 'language'"),
        ({"language": "klingon"}, "language", "unknown language 'klingon'; valid languages: af,"),
        ({"language": ["en", "de"]}, "language", "should be a valid string"),
        ({"languages[]": ["en", "xx"]}, "languages", "unknown language 'xx'"),
        ({"language": "en", "languages[]": "de"}, "languages", "not both"),
        ({"temperature": "1.5"}, "temperature", "less than or equal to 1"),
        ({"temperature": "nan"}, "temperature", "finite"),
        ({"response_format": "docx"}, "response_format", "'srt' or 'vtt', not 'docx'"),
        ({"model": "speaker"}, "model", "cannot do transcription"),
        ({"known_speaker_names[]": "agent"}, "known_speaker_names", "reference"),
        ({"stream": "maybe"}, "stream", "boolean"),
        ({"timestamp_granularities[]": "word"}, "timestamp_granularities", "verbose_json"),
        ({"include[]": "secrets"}, "include", "'logprobs'"),
        ({"include[]": "logprobs", "response_format": "srt"}, "include", "json"),
        ({"max_line_width": "30"}, "max_line_width", "srt or vtt"),
        ({"chunking_strategy": "none"}, "chunking_strategy", "'auto'"),
        (
            {"chunking_strategy[type]": "server_vad", "chunking_strategy[treshold]": "1"},
            "chunking_strategy.treshold",
            "did you mean 'threshold'",
        ),
        (TOO_MANY_KEYWORDS, "keywords", "holds 223"),
        (TOO_MANY_KEYWORDS | {"stream": "true"}, "keywords", "223"),
    ],
)
def test_a_bad_field_is_named(fleet, fields, param, cause):
    data = {"model": "whisper-1"} | fields
    error = refusal(fleet.http.post(ROUTE, data=data, files={"file": upload(speak())}))
    assert error["param"] == param
    assert cause in error["message"]


def test_through_an_alias_whisper_takes_the_keywords_that_fit(fleet):
    data = TOO_MANY_KEYWORDS | {"model": "whisper-1"}
    reply = fleet.http.post("/v1/audio/translations", data=data, files={"file": upload(speak())})
    assert reply.headers["x-voxfleet-warnings"] == "keywords_dropped"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Dear diary", "could not be decoded"),
        (b"ffconcat version 1.0\nfile other.wav\n", "not followed"),
    ],
)
def test_an_undecodable_file(fleet, content, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        fleet.transcribe(("speech.mp3", content), stream=stream)
    assert (caught.value.param, caught.value.code) == ("file", "invalid_audio")


def test_an_unknown_model_lists_the_valid_ones(fleet):
    with pytest.raises(
        openai.NotFoundError, match=r"valid models: .*whisper-base, chat, piper, speaker, whisper-1"
    ):
        fleet.transcribe(upload(speak()), model="nova-3")


@pytest.mark.parametrize(
    ("request_parts", "cause"),
    [
        ({}, "missing required field 'file'"),
        ({"data": {"model": "whisper-1", "file": "a.wav"}}, "missing required field 'file'"),
        ({"files": [("file", b"a"), ("file", b"b")]}, "one file"),
        ({"files": {"file": b"a", "prompt": b"b"}}, "should be text"),
        ({"json": []}, "a JSON object"),
        ({"json": {}}, "input_audio"),
        ({"json": {"input_audio": {"data": "é"}}}, "not base64"),
        ({"content": b"{", "headers": {"content-type": "application/json"}}, "not valid JSON"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, "boundary"),
        (
            {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            "ultipart",
        ),
        (
            {
                "content": rb'{"input_audio": {"data": ""}, "model": "m", "prompt": "\ud800"}',
                "headers": {"content-type": "application/json"},
            },
            "not valid JSON",
        ),
    ],
)
def test_a_malformed_body(fleet, request_parts, cause):
    assert cause in refusal(fleet.http.post(ROUTE, **request_parts))["message"]


def test_translations_do_not_stream(fleet):
    data, files = {"model": "whisper-1", "stream": "true"}, {"file": upload(speak())}
    response = fleet.http.post("/v1/audio/translations", data=data, files=files)
    assert refusal(response)["code"] == "unknown_parameter"


def test_other_routes_and_methods(fleet):
    assert "/v1/nothing" in refusal(fleet.http.get("/v1/nothing"), 404)["message"]
    assert "Not Allowed" in refusal(fleet.http.get(ROUTE), 405)["message"]
