"""What `url`, `callback_url` and `metadata` refuse. Every URL leads to the test's own server."""

import gzip
import json

import pytest
from pydantic import ValidationError

from tests.support.jobs import code_of
from voxfleet_gateway.api.bodies import nest_fields
from voxfleet_gateway.schemas.jobs import JobFields
from voxfleet_shared.config import MB, Settings
from voxfleet_shared.errors import InvalidRequestError

NOT_ALLOWED = (400, "outbound_host_not_allowed")


@pytest.fixture
def post(http, configure):
    configure(outbound_hosts=["127.0.0.1"], max_upload_mb=1)
    return lambda **form: http.post("/v1/audio/transcriptions", data={"model": "asr"} | form)


def test_no_host_is_allowed_by_default(http, web):
    for route in ("transcriptions", "translations"):
        reply = http.post(f"/v1/audio/{route}", json={"model": "asr", "url": web.url})
        assert code_of(reply) == NOT_ALLOWED
    speech = {"model": "tts-1", "voice": "alloy", "input": "Hi.", "callback_url": web.url}
    assert code_of(http.post("/v1/audio/speech", json=speech | {"background": True})) == NOT_ALLOWED
    assert "needs background" in http.post("/v1/audio/speech", json=speech).text
    assert not web.received


def test_a_request_is_refused_before_anything_is_fetched(post, web):
    port, job = web.server_port, {"url": web.url, "background": "true"}
    for form, cause in [
        ({"url": f"{web.other_name}/?hush"}, "outbound_hosts"),
        ({"url": f"http://127.0.0.1:hush@localhost:{port}/"}, "outbound_hosts"),
        ({"url": f"http://127.1:{port}/hush"}, "valid http"),
        ({"url": f"ftp://ann:hush@{web.host}/"}, "valid http"),
        ({"url": f"{web.host}/hush"}, "valid http"),
        ({"url": [f"{web.url}/hush"] * 2}, "one URL"),
        ({"url": web.url, "embedding_id": "emb_1"}, "not both"),
        ({"url": web.url, "keep_audio": "true"}, "needs background"),
        (job | {"callback_url": web.url}, "webhook_secret"),
        (job | {"metadata": "[1]"}, "JSON object"),
    ]:
        reply = post(**form)
        assert (reply.status_code, cause in reply.text, "hush" in reply.text) == (400, True, False)
    assert not web.received


def test_a_fetch_that_fails_says_why(post, web, configure):
    web.replies = {
        "/away": [(302, {"location": f"{web.other_name}/unlisted?hush"}, b"")],
        "/loop": [(302, {"location": "loop"}, b"")],
        "/stated": [(200, {"content-length": str(MB + 1)}, b"")],
        "/unstated": [(200, {}, bytes(MB + 1))],
        "/short": [(200, {"content-length": "9"}, b"hush")],
        "/zipped": [(200, {"content-encoding": "gzip"}, gzip.compress(b"a"))],
        "/hangs": [None],
    }
    for path, status, cause in [
        ("absent", 400, "status 404"),
        ("away", 400, "outbound_hosts"),
        ("loop", 400, "more than 5 times"),
        ("stated", 413, "max_upload_mb"),
        ("unstated", 413, "max_upload_mb"),
        ("short", 400, "broke the connection"),
        ("zipped", 400, "compressed"),
        ("hangs", 400, "url_timeout_s"),
    ]:
        configure(url_timeout_s=0.05 if path == "hangs" else 60)
        reply = post(url=f"http://ann:hush@{web.host}/{path}?hush")
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
        assert "hush" not in reply.text
    assert not any("unlisted" in each.path for each in web.received)


def test_no_proxy_netrc_cookie_or_login_goes_astray(post, web, configure, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ann password hush")
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, web.url)  # A proxy would be sent the whole URL as its path.
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "")
    configure(outbound_hosts=["127.0.0.1", "localhost"])
    web.replies["/a"] = [(302, {"location": f"{web.other_name}/b", "set-cookie": "a=b"}, b"")]
    post(url=f"http://bob:p%40ss@{web.host}/a")
    seen = [
        (it.path, it.headers.get("authorization"), "cookie" in it.headers) for it in web.received
    ]
    assert seen == [("/a", "Basic Ym9iOnBAc3M=", False), ("/b", None, False)]


def test_metadata_has_limits():
    def parse(metadata):
        return JobFields.parse({"metadata": metadata}).metadata

    deepest = json.loads('{"a":' * 8 + "1" + "}" * 8)
    assert parse(deepest) == parse(json.dumps(deepest)) == deepest
    for bad in ({"a": deepest}, {"a": "é" * 8192}, '{"a": NaN}', '{"a": "\\ud800"}', "[" * 9999):
        with pytest.raises(InvalidRequestError, match="metadata: "):
            parse(bad)


def test_a_form_loses_no_metadata():
    def read(*names):
        return nest_fields((f"metadata{name}", "{}") for name in names)["metadata"]

    assert read("[2027]", "[a]") == {"2027": "{}", "a": "{}"}
    for names in [("", "[a]"), ("[a]", ""), ("[a]", "[a]"), ("", ""), ("[a][b]",), ("[]",)]:
        with pytest.raises(InvalidRequestError, match="as JSON text"):
            read(*names)


def test_the_settings_are_checked():
    hosts = Settings(outbound_hosts="N8N, my_nas.Local,[0::1] 127.0.0.1 bücher.example")
    assert hosts.outbound_hosts == [
        "n8n",
        "my_nas.local",
        "::1",
        "127.0.0.1",
        "xn--bcher-kva.example",
    ]
    for host in ("*", "*.example", "nas:80", "http://nas", "127.0.0.0/8", "127.1", ""):
        with pytest.raises(ValidationError, match="no scheme, port or wildcard"):
            Settings(outbound_hosts=[host])
    for secret in ("", "whsec_", "whsec_abc", "whsec_a*cd"):
        with pytest.raises(ValidationError):
            Settings(webhook_secret=secret)
