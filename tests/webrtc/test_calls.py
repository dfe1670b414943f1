"""Calls from aiortc through the official SDK: audio, events, barge-in and who may do what."""

import asyncio

import numpy as np
import openai
import pytest
from websockets.exceptions import ConnectionClosedOK, InvalidStatus

from tests.support.audio import RATE, speak
from tests.support.calls import kinds, reading, refused, said
from tests.support.realtime import call
from tests.support.stubs import until
from tests.support.usage import by_model
from tests.webrtc.peers import CALLS, WORD_S, Peer, sdk, webrtc_call

LONG = " ".join(["word"] * 200)
LISTENING = {"type": "realtime", "audio": {"input": {"turn_detection": {"create_response": False}}}}
KEYS = {"keys": {"ann": "ann-key", "bob": "bob-key"}}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def new_secret(client, key, **session):
    body = {"session": session}
    reply = await client.post("/v1/realtime/client_secrets", json=body, headers=bearer(key))
    return reply.raise_for_status().json()["value"]


async def test_a_response_is_played_on_the_track_and_reported_on_the_channel(gateway):
    async with gateway() as client, webrtc_call(client.url) as peer:
        assert (peer.reply.status_code, peer.reply.headers["content-type"]) == (
            201,
            "application/sdp",
        )
        assert peer.reply.headers["location"].startswith(f"{CALLS}/rtc_")
        response = await peer.respond(**reading("One two three"))
        assert (await peer.next("output_audio_buffer.stopped"))["response_id"] == response["id"]
        await peer.hear_silence()
        [used] = by_model(await client.get("/v1/usage")).values()
    assert (used["requests"], used["characters"]) == (1, len("One two three"))
    assert peer.loud_s == pytest.approx(3 * WORD_S, abs=0.05)
    spectrum = np.abs(np.fft.rfft(heard := np.concatenate(peer.frames)))
    assert spectrum.argmax() * 48_000 / len(heard) == pytest.approx(440, abs=5)
    order = kinds(peer.events)
    assert order.count("output_audio_buffer.started") == 1
    assert order.index("response.content_part.added") < order.index("output_audio_buffer.started")
    assert "response.output_audio.delta" not in order
    assert said(response) == "One two three"


async def test_speech_after_the_response_is_done_clears_the_audio_and_truncates_it(gateway):
    speech = speak("Stop it.")
    async with gateway() as client, webrtc_call(client.url, session=LISTENING) as peer:
        response = await peer.respond(**reading(LONG))
        await until(lambda: peer.loud_s > 2 * WORD_S)
        peer.microphone.say(speech)
        await peer.next("input_audio_buffer.speech_started")
        assert (await peer.next("output_audio_buffer.cleared"))["response_id"] == response["id"]
        played_s = (await peer.next("conversation.item.truncated"))["audio_end_ms"] / 1000
        # No packet follows the speech, and still the turn ends, where the speech did.
        stopped = await peer.next("input_audio_buffer.speech_stopped")
        item = await peer.item(response["output"][0]["id"])
        await peer.hear_silence()
    assert stopped["audio_end_ms"] / 1000 == pytest.approx(len(speech) / RATE + 0.5, abs=0.3)
    assert peer.loud_s == pytest.approx(played_s, abs=0.07)
    assert len(said(item).split()) == pytest.approx(played_s / WORD_S, abs=2)
    assert response["status"] == "completed"
    assert not peer.of("output_audio_buffer.stopped")


@pytest.mark.network
async def test_speech_during_a_response_cancels_it_where_the_audio_had_reached(gateway):
    async with gateway() as client, webrtc_call(client.url, session=LISTENING) as peer:
        await peer.send("response.create", response=reading(LONG * 10))  # More than is buffered.
        await until(lambda: peer.loud_s > 2 * WORD_S)
        peer.microphone.say(speak("Stop it."))
        played_s = (await peer.next("conversation.item.truncated"))["audio_end_ms"] / 1000
        response = await peer.response()
        item = await peer.item(response["output"][0]["id"])
        await peer.hear_silence()
    assert response["status_details"]["reason"] == "turn_detected"
    assert peer.loud_s == pytest.approx(played_s, abs=0.07)
    assert len(said(item).split()) == pytest.approx(played_s / WORD_S, abs=2)
    assert len(peer.of("output_audio_buffer.cleared")) == 1


@pytest.mark.network
async def test_speech_clears_audio_whose_item_the_client_has_truncated(gateway):
    async with gateway() as client, webrtc_call(client.url, session=LISTENING) as peer:
        item_id = (await peer.respond(**reading(LONG)))["output"][0]["id"]
        at = {"item_id": item_id, "content_index": 0, "audio_end_ms": 0}
        await peer.send("conversation.item.truncate", **at)
        await peer.next("conversation.item.truncated")
        peer.microphone.say(speak("Stop it."))
        await peer.next("input_audio_buffer.speech_stopped")
    assert peer.of("output_audio_buffer.cleared")


async def test_the_client_clears_the_buffer_and_what_was_queued_is_never_heard(gateway):
    async with gateway() as client, webrtc_call(client.url) as peer:
        first, second = [await peer.respond(**reading(LONG)) for _ in range(2)]
        await peer.send("response.create", response=reading(LONG * 10))  # More than is buffered.
        await peer.next("response.output_audio_transcript.delta")
        await until(lambda: peer.loud_s)
        await peer.send("output_audio_buffer.clear")
        assert (third := await peer.response())["status"] == "cancelled"
        await peer.hear_silence()
        cleared = [each["response_id"] for each in peer.of("output_audio_buffer.cleared")]
        assert cleared == [first["id"], second["id"], third["id"]]
        assert said(await peer.item(second["output"][0]["id"])) == ""
        await peer.send("output_audio_buffer.clear")  # With nothing to clear, it is still answered.
        await peer.next("output_audio_buffer.cleared")
        await peer.respond(**reading("Again"))
        await peer.next("output_audio_buffer.stopped")


async def test_a_secret_starts_and_ends_its_own_call_and_nothing_else(gateway):
    async with gateway(**KEYS) as client:
        own, other = [await new_secret(client, "ann-key", instructions="Be brief.") for _ in "12"]
        session = {"type": "realtime", "max_output_tokens": 9}
        async with webrtc_call(client.url, own, session=session) as peer:
            assert peer.session["instructions"] == "Be brief."
            assert peer.session["max_output_tokens"] == 9
            hangup = f"{CALLS}/{peer.id}/hangup"
            for path, key, status in [
                (CALLS, "wrong", 401),
                (CALLS, "ek_wrong", 401),
                (hangup, "wrong", 401),
                (hangup, "bob-key", 404),
                (hangup, other, 404),
                (f"{CALLS}/{peer.id}/accept", own, 401),
                ("/v1/realtime/client_secrets", own, 401),
                ("/v1/audio/speech", own, 401),
                (hangup, own, 200),
                (hangup, "ann-key", 404),
            ]:
                assert (await client.post(path, headers=bearer(key))).status_code == status, path
            await peer.closed.wait()


async def test_a_call_ends_when_a_reload_removes_its_key(gateway):
    async with gateway(**KEYS) as client, webrtc_call(client.url, "ann-key") as peer:
        settings = client.backend.settings
        keys = {"bob": settings.keys["bob"]}
        client.backend.reconfigure(settings.model_copy(update={"keys": keys}))
        await asyncio.wait_for(peer.closed.wait(), 60)


@pytest.mark.network
async def test_a_sideband_shares_a_call_that_has_no_data_channel(gateway):
    async with (
        gateway(**KEYS) as client,
        webrtc_call(client.url, "ann-key", with_channel=False) as peer,
        sdk(client.url, "ann-key") as ann,
    ):
        with pytest.raises(InvalidStatus, match="404"):
            async with call(client.url, "bob-key", call_id=peer.id):
                pass
        async with call(client.url, "ann-key", call_id=peer.id) as sideband:
            await sideband.update(instructions="Be brief.")
        with pytest.RaisesGroup(ConnectionClosedOK):
            async with call(client.url, "ann-key", call_id=peer.id) as sideband:
                assert sideband.events[0]["session"]["instructions"] == "Be brief."
                await sideband.respond(**reading(LONG))
                await until(lambda: peer.loud_s)
                await ann.realtime.calls.hangup(peer.id)
                await asyncio.Future()


@pytest.mark.network
async def test_a_channel_opened_late_gets_every_event_and_closing_it_ends_the_call(gateway):
    peer = Peer(with_channel=False)
    peer.pc.createDataChannel("unseen", negotiated=True, id=0)  # The offer then has a data section.
    async with gateway() as client:
        await peer.accept((await client.post(CALLS, content=await peer.offer())).text)
        await until(lambda: peer.pc.sctp.state == "connected")
        peer.open_channel("any label")
        await peer.next("session.created")
        await peer.update(instructions="Be brief.")
        peer.channel.close()
        await peer.closed.wait()
    await peer.pc.close()


async def test_a_call_holds_a_session_slot_until_either_side_ends_it(gateway):
    async with gateway(max_sessions=1) as client:
        async with webrtc_call(client.url):
            with pytest.raises(openai.RateLimitError, match="max_sessions"):
                async with webrtc_call(client.url):
                    pass
            with pytest.raises(InvalidStatus, match="429"):
                async with call(client.url):
                    pass
        await until(lambda: not client.backend.calls._open)
        async with webrtc_call(client.url) as peer:
            assert (await client.post(f"{CALLS}/{peer.id}/hangup")).is_success
            async with call(client.url):
                pass


@pytest.mark.network
async def test_an_event_too_large_for_the_channel_is_an_error_in_either_direction(gateway):
    def smaller(offer):
        return offer.replace("max-message-size:262144", "max-message-size:4000")

    async with gateway() as client, webrtc_call(client.url, edit=smaller) as peer:
        peer.pc.sctp._remote_max_message_size = 0
        for length, cause in ((5000, "session.updated"), (300_000, "262,144")):
            session = {"type": "realtime", "instructions": "a" * length}
            await peer.send("session.update", session=session)
            error = (await peer.next("error"))["error"]
            assert (error["code"], cause in error["message"]) == ("event_too_large", True)
        assert (await refused(peer, "nonsense"))["param"] == "type"
