"""What a submission may hold in memory."""

import pytest


@pytest.fixture
def post(http, backend):
    backend.settings = backend.settings.model_copy(update={"max_fields_mb": 1})
    return lambda **form: http.post("/v1/audio/transcriptions", **form)


def test_text_fields_are_limited_together_and_the_file_does_not_count(post):
    def refusal(references):
        fields = {"known_speaker_references[]": ["A" * 400_000] * references}
        response = post(data=fields, files={"file": ("a.wav", bytes(2 << 20))})
        return response.status_code, response.json()["error"]

    assert refusal(2)[1]["param"] == "model"
    status, error = refusal(3)
    assert (status, error["param"]) == (413, "known_speaker_references")
    assert "number 3" in error["message"]
    assert "1 MB (max_fields_mb)" in error["message"]


def test_files_are_limited_in_number(post):
    response = post(files=[("file", ("a.wav", b"a"))] * 21)
    assert (response.status_code, "Too many files" in response.text) == (400, True)
