import base64
import contextlib
import json
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.requests import Request

from voxfleet_gateway.api.bodies import read_json, read_upload
from voxfleet_gateway.schemas.fields import Fields, as_invalid_request
from voxfleet_gateway.schemas.json_parsing import decode_base64, parse_json_object
from voxfleet_shared.config import MB, Settings
from voxfleet_shared.errors import InvalidRequestError, TooLargeError

DATA = bytes(range(256))


@pytest.mark.parametrize(
    "text",
    [
        base64.urlsafe_b64encode(DATA).decode().rstrip("="),
        base64.encodebytes(DATA).decode(),
        "data:audio/wav;base64," + base64.b64encode(DATA).decode(),
    ],
)
def test_every_usual_form_of_base64_gives_the_same_bytes(text):
    assert decode_base64(text, "file") == DATA


def chunked_request(body, size, **scope):
    chunks = (body[at : at + size] for at in range(0, len(body) + size, size))

    async def receive():
        return {"type": "http.request", "body": (chunk := next(chunks)), "more_body": bool(chunk)}

    return Request({"type": "http", "headers": []} | scope, receive)


async def parse_in_chunks(body, size):
    return await read_json(chunked_request(body, size), dict, "audio")


async def upload_in_chunks(fields, file, size, **settings):
    form = httpx2.Request("POST", "/", data=fields, files={"file": ("a.wav", file)})
    headers = [(b"content-type", form.headers["content-type"].encode())]
    state = {"backend": SimpleNamespace(settings=Settings(**settings))}
    request = chunked_request(form.read(), size, headers=headers, state=state)
    async with contextlib.AsyncExitStack() as resources:
        upload = await read_upload(request, resources)
        return upload.fields, upload.file.read()


async def test_each_text_field_of_a_form_has_its_own_limit():
    fields = {"first": "x" * 16 * MB, "second": "y"}
    assert await upload_in_chunks(fields, b"a", MB, max_fields_mb=32) == (fields, b"a")
    with pytest.raises(TooLargeError, match="'second' is too large: one may hold 16 MB"):
        await upload_in_chunks(
            {"first": "x", "second": "y" * (16 * MB + 1)}, b"", MB, max_fields_mb=32
        )


async def test_a_file_whose_headers_span_chunks_does_not_count_as_text():
    fields = {"prompt": "x" * MB}
    assert await upload_in_chunks(fields, DATA, 17, max_fields_mb=1) == (fields, DATA)


ESCAPES = [("", ""), ("/", r"\/"), ("+", r"\u002B"), ("=", r"\u003d"), ("A", r"A\r\n")]


@given(st.integers(1, 3000), st.sampled_from(ESCAPES), st.sampled_from(["", "data:a/b;base64,"]))
async def test_audio_is_decoded_as_it_arrives_however_it_is_cut_and_escaped(size, escape, prefix):
    clips = [DATA * 5, DATA * 4 + b"!"]
    texts = [prefix + base64.b64encode(clip).decode().replace(*escape) for clip in clips]
    decoy = json.dumps({"input_audio": {"data": "A" * 2000}})
    shape = {"a": [{"input_audio": {"format": "wav", "data": it}} for it in ("@0", "@1")]}
    body = json.dumps(shape | {"text": decoy, "data": "A" * 2000})
    fields = await parse_in_chunks(
        body.replace("@0", texts[0]).replace("@1", texts[1]).encode(), size
    )
    assert [each["input_audio"]["data"] for each in fields["a"]] == clips
    assert (fields["text"], fields["data"]) == (decoy, "A" * 2000)


@pytest.mark.parametrize("ending", ['*"}}', '=AAAA"}}', r'\""}}', r'\x"}}', ""])
async def test_audio_that_goes_wrong_part_way_is_refused(ending):
    with pytest.raises(InvalidRequestError, match=r"not base64|not valid JSON"):
        await parse_in_chunks(('{"input_audio": {"data": "' + "A" * 2000 + ending).encode(), 100)


def test_a_stray_character_is_not_skipped():
    with pytest.raises(InvalidRequestError, match="not base64"):
        decode_base64("AAAA*AAAA", "file")


@pytest.mark.parametrize("number", [b"1e999", b"-1e999", b"9" * 400])
def test_a_number_that_could_not_be_sent_back_is_refused(number):
    with pytest.raises(InvalidRequestError, match="too large"):
        parse_json_object(b'{"tools": [{"parameters": {"maximum": %b}}]}' % number)


def test_an_unknown_field_inside_a_list_is_named():
    class Word(Fields):
        text: str

    class Line(Fields):
        words: list[Word] | None

    with pytest.raises(InvalidRequestError, match="did you mean 'text'"), as_invalid_request(Line):
        Line.model_validate({"words": [{"texts": "Hi"}]})
