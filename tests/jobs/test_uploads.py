"""What a submission may hold in memory, and in temporary files."""

import pytest

from voxfleet_gateway.api.middleware.body_limit import BodyLimitMiddleware
from voxfleet_shared.config import MB
from voxfleet_shared.errors import RateLimitError
from voxfleet_shared.telemetry.context import RequestContext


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


async def test_a_keys_uploads_share_its_quota_until_they_end(backend):
    backend.settings = backend.settings.model_copy(update={"max_upload_mb": 2, "max_storage_mb": 5})

    async def receive():
        return {"type": "http.request", "body": bytes(2 * MB)}

    async def upload(at_once):
        headers = [(b"content-type", b"multipart/form-data")]
        scope = {"type": "http", "headers": headers, "state": {"backend": backend}}
        await middleware(scope | {"others": at_once - 1}, receive, None)

    async def route(scope, receive, send):
        await receive()
        if scope["others"]:
            await upload(scope["others"])

    middleware = BodyLimitMiddleware(route, backend.settings)
    with RequestContext("request").running():
        with pytest.raises(RateLimitError, match="uploads may take 5 MB"):
            await upload(at_once=3)
        await upload(at_once=2)
