import base64

import pytest

from voxfleet_gateway.routes.fields import Fields, explaining
from voxfleet_gateway.routes.json_body import from_base64, json_fields
from voxfleet_shared.errors import InvalidRequestError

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
    assert from_base64(text, "file") == DATA


def test_a_stray_character_is_not_passed_over():
    with pytest.raises(InvalidRequestError, match="not base64"):
        from_base64("AAAA*AAAA", "file")


@pytest.mark.parametrize("number", [b"1e999", b"-1e999"])
def test_a_number_that_could_not_be_sent_back_is_refused(number):
    with pytest.raises(InvalidRequestError, match="too large"):
        json_fields(b'{"tools": [{"parameters": {"maximum": %b}}]}' % number)


def test_an_unknown_field_inside_a_list_is_named():
    class Word(Fields):
        text: str

    class Line(Fields):
        words: list[Word] | None

    with pytest.raises(InvalidRequestError, match="did you mean 'text'"), explaining(Line):
        Line.model_validate({"words": [{"texts": "Hi"}]})
