"""Every field has a limit, which is checked before any work. `make bench` times them."""

import base64
import json

import pytest

from tests.access.raw_clients import open_websocket
from tests.support.audio import encode, silence
from tests.support.stubs import worker_status
from voxfleet_gateway.schemas.realtime_events import ClientEvent
from voxfleet_gateway.schemas.realtime_options import SessionOptions
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.config import MB
from voxfleet_shared.messages import Capability, Role

CHAT, TRANSCRIPTIONS = "/v1/chat/completions", "/v1/audio/transcriptions"


def unlimited(schema, path):
    """The strings and lists in it. Audio, and JSON of any shape, are limited in bytes."""
    if isinstance(schema, list):
        return [found for each in schema for found in unlimited(each, path)]
    if not isinstance(schema, dict):
        return []
    limits = {"maxLength", "maxItems", "enum", "const", "contentEncoding", "contentMediaType"}
    is_open = schema.get("type") in ("string", "array") and "format" not in schema
    inner = [found for name, it in schema.items() for found in unlimited(it, f"{path}.{name}")]
    return [path] * (is_open and not limits & schema.keys()) + inner


async def test_every_string_and_list_of_every_route_and_event_states_its_limit(gateway):
    async with gateway() as client:
        document = (await client.get("/openapi.json")).json()

    def resolved(value):
        if isinstance(value, dict) and "$ref" in value:
            return resolved(document["components"]["schemas"][value["$ref"].split("/")[-1]])
        if isinstance(value, dict):
            return {name: resolved(each) for name, each in value.items()}
        return [*map(resolved, value)] if isinstance(value, list) else value

    inputs = {kind.__name__: kind.model_json_schema() for kind in ClientEvent.__subclasses__()}
    inputs["session"] = SessionOptions.model_json_schema()
    for operation in (it for methods in document["paths"].values() for it in methods.values()):
        query = [it["schema"] for it in operation.get("parameters", ()) if it["in"] == "query"]
        inputs[operation["operationId"]] = resolved([operation.get("requestBody"), query])
    assert unlimited(inputs, "") == []


def chat(content="Hi.", **fields):
    return {"model": "chat", "messages": [{"role": "user", "content": content}]} | fields


def transcription(**fields):
    return {"model": "asr", "input_audio": {"data": "AAAA"}} | fields


def clip(data):
    return {"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode()}}


def tool(**parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


async def test_a_request_past_a_limit_is_refused_briefly_with_that_limit(gateway):
    text = {"type": "text", "text": "x" * 1000}
    requests = [
        (CHAT, chat([text] * 20_000), "4,000,000 characters in all"),
        (CHAT, chat([text | {"text": ""}] * 20_001), "20,000 parts"),
        (CHAT, chat([clip(b"x")] * 1001), "1,000 clips"),
        (CHAT, chat(messages=[1] * 990_000), "messages: should hold named values, not 1"),
        (CHAT, chat(messages=chat()["messages"] * 10_001), "at most 10,000 items"),
        (CHAT, chat(model="m" * MB), "at most 256 characters"),
        (CHAT, chat(model="m" * 38 * MB), "32 MB"),
        (CHAT, chat(**{"f" * MB: 1}), "unknown field"),
        (CHAT, chat(**dict.fromkeys(map(str, range(10_000)))), "10,000 names in one object"),
        (CHAT, chat(**dict.fromkeys(map(str, range(999)), 1)), "may have 200 fields"),
        (CHAT, chat(metadata=[[[]]] * 200_001), "400,000 lists, objects and names"),
        (CHAT, chat(tools=[tool()] * 513), "at most 512 items"),
        (CHAT, chat(tools=[tool(description="x" * MB)]), "1,024 KB"),
        (CHAT, chat(tools=[tool(enum=[1] * 70_000)]), "65,536 values"),
        (TRANSCRIPTIONS, transcription(keywords=["word"] * 30_000), "at most 1,000 items"),
        (TRANSCRIPTIONS, transcription(keywords=["x" * 1000] * 101), "100,000 characters in all"),
        (TRANSCRIPTIONS, transcription(known_speaker_references=["AAAA"] * 17), "at most 16 items"),
        ("/v1/realtime/client_secrets", {"session": {"tracing": {"a": "x" * MB}}}, "64 KB"),
    ]
    async with gateway() as client:
        for path, body, limit in requests:
            response = await client.post(path, json=body)
            assert (response.is_client_error, limit in response.text) == (True, True), response.text
            assert len(response.text) < 1000


async def test_a_form_accepts_the_maximum_of_keywords_but_not_a_huge_field(gateway):
    async def refusal(**fields):
        form = {"data": {"model": "asr", **fields}, "files": {"file": b"x"}}
        return (await client.post(TRANSCRIPTIONS, **form)).json()["error"]

    async with gateway() as client:
        assert (await refusal(keywords=["word"] * 1000))["code"] == "model_not_found"
        assert "one may hold 16 MB" in (await refusal(prompt="x" * 17 * MB))["message"]


@pytest.fixture
async def chat_models(bus):
    """They have heartbeats but no workers, so work that is accepted waits."""
    for name, roles in {"chat": [Role.DECODER], "audio-chat": [Role.ENCODER, Role.DECODER]}.items():
        facts = {"roles": tuple(roles), "capabilities": (Capability.CHAT,), "context": 10**6}
        card = worker_status().card.model_copy(update=facts | {"tokens_per_second": 0})
        for role in roles:
            own = {"model": name, "worker": name + role, "role": role, "card": card}
            await announce(bus, worker_status().model_copy(update=own), lease_s=60)


@pytest.mark.usefixtures("chat_models")
@pytest.mark.parametrize("model", ["chat", "audio-chat"])
async def test_a_chats_clips_are_limited_together(gateway, model):
    body = chat([clip(encode(silence(20), "flac", "flac"))] * 40, model=model)
    async with gateway(max_audio_s=50) as client:
        error = (await client.post(CHAT, json=body)).json()["error"]
    assert (error["code"], "together" in error["message"]) == ("audio_too_long", True)


@pytest.mark.usefixtures("chat_models")
async def test_decoded_clips_share_a_budget(gateway, monkeypatch):
    monkeypatch.setattr("voxfleet_gateway.api.middleware.body_limit._MAX_DECODED_MB", 2)
    body = chat([clip(encode(silence(60), "flac", "flac"))], model="audio-chat")
    async with gateway() as client:
        response = await client.post(CHAT, json=body)
    assert (response.status_code, "2 MB of clips" in response.text) == (429, True)


async def test_an_event_past_a_limit_is_refused_briefly_and_the_call_goes_on(gateway):
    def item(*parts, **fields):
        item = {"role": "user", "content": parts, **fields}
        return {"type": "conversation.item.create", "item": item}

    def respond(**response):
        return {"type": "response.create", "response": response}

    text = {"type": "input_text", "text": "x" * MB}
    audio = {"type": "input_audio", "audio": "A" * (8000 * 301 * 4 // 3 // 4 * 4)}
    g711 = {"type": "realtime", "audio": {"input": {"format": {"type": "audio/pcmu"}}}}
    events = [
        (respond(input=[{"type": "item_reference", "id": "a"}] * 400), "4,000,000 characters"),
        (respond(input=[{"type": "item_reference", "id": "a"}] * 4001), "at most 4,000 items"),
        (respond(metadata={"a": text["text"]}), "64 KB"),
        (respond(instructions=text["text"]), "at most 1,000,000 characters"),
        (item(text, text), "2,000,000 characters in all"),
        (item(audio, audio), "600 s in all"),
        ({"type": "input_audio_buffer.clear", "event_id": text["text"]}, "at most 512 characters"),
    ]
    async with gateway() as client, open_websocket(client, max_size=None) as socket:

        async def answer(event, type):
            await socket.send(json.dumps(event))
            while json.loads(reply := await socket.recv())["type"] != type:
                pass
            return reply

        await answer({"type": "session.update", "session": g711}, "session.updated")
        await answer(item(text, id="a"), "conversation.item.done")
        for event, limit in events:
            error = await answer(event, "error")
            assert (limit in error, len(error) < 1000) == (True, True), error[:1000]
