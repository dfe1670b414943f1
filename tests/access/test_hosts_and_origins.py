import pytest
from starlette.datastructures import Headers

from voxfleet_gateway.api.middleware.auth import check_host
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import ForbiddenError

APP = "https://app.example"
PRIVATE = ["localhost:80", "10.1.2.3", "[::1]:80", "gateway", "Box.local.", "host.docker.internal"]
PUBLIC = ["site.example", "127.0.0.1.site.example", "localhost.example:80", "[x"]


def passes(host, has_keys=False, allowed=()):
    try:
        check_host(Headers({"host": host}), Settings(allowed_hosts=allowed), has_keys)
    except ForbiddenError:
        return False
    return True


def test_a_public_name_needs_keys_or_to_be_listed():
    assert [host for host in PRIVATE + PUBLIC if passes(host)] == PRIVATE
    assert passes("site.example", has_keys=True)
    listed = ["Speech.example", "*.ours.example"]
    assert passes("speech.example:443", allowed=listed)
    assert passes("a.ours.example", allowed=listed)
    assert not passes("yours.example", has_keys=True, allowed=listed)


async def test_an_unknown_host_is_told_what_to_set(gateway):
    async with gateway() as client:
        response = await client.get("/v1/jobs", headers={"host": "site.example"})
    assert (response.status_code, "allowed_hosts" in response.text) == (403, True)


@pytest.mark.parametrize("allowed", [[], [APP]])
async def test_another_sites_page_gets_no_work_done(gateway, vocoder, allowed):
    async with gateway(allowed_origins=allowed) as client:
        response = await client.speak(headers={"origin": "https://other.example"})
        assert (response.status_code, vocoder.texts) == (403, [])
        assert "access-control-allow-origin" not in response.headers
        assert (await client.speak(headers={"origin": str(client.base_url)})).is_success
        proxied = {"origin": "https://speech.example", "sec-fetch-site": "same-origin"}
        assert (await client.speak(headers=proxied)).is_success


async def test_an_allowed_page_can_send_a_key_and_read_a_refusal(gateway):
    asking = {
        "origin": APP,
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,x-stainless-os",
    }
    async with gateway(allowed_origins=[APP], api_key="key") as client:
        preflight = await client.options("/v1/audio/speech", headers=asking)
        assert "authorization" in preflight.headers["access-control-allow-headers"]
        for key, status in (("key", 200), ("wrong", 401)):
            response = await client.speak(key=key, headers={"origin": APP})
            assert response.status_code == status
            assert response.headers["access-control-allow-origin"] == APP
