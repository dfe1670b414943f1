"""What no schema suggests: good requests with one awkward value, or with damaged bytes."""

import base64
import random

import httpx2
import pytest

from tests.fuzz.effort import DEPTH, HANG_S, SEED, sample
from tests.support.audio import encode, speak
from tests.support.json_mutations import EDGE_VALUES, as_json, mutations

pytestmark = [pytest.mark.fuzz, pytest.mark.timeout(900 * DEPTH)]

CALL = {"id": "a", "function": {"name": "weather", "arguments": "{}"}}
TOOL = {"name": "weather", "parameters": {"maximum": 1}}
TRANSCRIPTION = {
    "model": "asr",
    "input_audio": {"data": "<sound>", "format": "wav"},
    "language": "en",
    "prompt": "Hi",
    "keywords": ["Ann"],
    "temperature": 0,
    "chunking_strategy": {"type": "server_vad", "threshold": 0.5},
}
SPEECH = {
    "model": "piper",
    "input": "Hi.",
    "voice": {"id": "alloy"},
    "language": "en",
    "seed": 1,
    "lexicon": {"Hi": "Ho"},
    "surplus": 1,
}
REQUESTS = {
    "transcription": ("/v1/audio/transcriptions", TRANSCRIPTION),
    "transcription job": ("/v1/audio/transcriptions", TRANSCRIPTION | {"background": True}),
    "speech": ("/v1/audio/speech", SPEECH),
    "spoken text": ("/v1/audio/speech/normalize", SPEECH),
    "speech job": ("/v1/audio/speech", SPEECH | {"background": True}),
    "chat": (
        "/v1/chat/completions",
        {
            "model": "tool-user",
            "messages": [
                {"role": "user", "name": "Ann", "content": [{"type": "text", "text": "Hi."}]},
                {"role": "assistant", "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "a", "content": "Fine."},
            ],
            "tools": [{"type": "function", "function": TOOL}],
            "tool_choice": {"type": "function", "function": {"name": "weather"}},
            "logit_bias": {"1": 1},
            **dict.fromkeys(["temperature", "top_p", "min_p", "top_k", "seed", "max_tokens"], 1),
            "stop": ["."],
        },
    ),
    "secret": (
        "/v1/realtime/client_secrets",
        {"session": {"tools": [TOOL], "tracing": {"a": 1}, "audio": {"output": {"voice": "onyx"}}}},
    ),
    "subtitles": (
        "/console/subtitles",
        {
            "response_format": "vtt",
            "duration": 2,
            "lines": [{"speaker": "A", "words": [{"text": "Hi", "start": 0.5, "end": 1}]}],
        },
    ),
}


@pytest.fixture(scope="module")
def sound():
    return encode(speak("Hello there."))


@pytest.fixture
def send(target, outcomes):
    """Returns whether it was accepted. Every failure is reported, not just the first."""
    failures = []

    def post(route, content, kind, label):
        headers = {"content-type": kind}
        reply = target.http.post(route, content=content, headers=headers, timeout=HANG_S)
        outcomes[f"POST {route}, awkward", reply.status_code] += 1
        if reply.is_server_error:
            failures.append(f"{reply.text}\n{label!r:.1000}")
        return reply.is_success

    yield post
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(("route", "body"), REQUESTS.values(), ids=REQUESTS)
def test_no_awkward_value_makes_a_request_fail(send, sound, route, body):
    def send_json(fields):
        text = as_json(fields)
        content = text.replace("<sound>", base64.b64encode(sound).decode())
        return send(route, content, "application/json", text)

    assert send_json(body)
    for fields in sample([each for new in EDGE_VALUES for each in mutations(body, new)], 70):
        send_json(fields)


def test_no_damage_to_a_form_makes_a_request_fail(send, sound):
    kind, route = "multipart/form-data; boundary=edge", "/v1/audio/voice_consents"
    form = {
        "data": {"name": "Ann", "language": "en"},
        "files": {"recording": ("a.wav", sound[:300])},
    }
    whole = httpx2.Request("POST", route, headers={"content-type": kind}, **form).read()
    assert send(route, whole, kind, "whole")
    for ending in ("", '=""', "=other", *(f"=edge; charset={c}" for c in ("x", "utf-16", "hex"))):
        send(route, whole, kind.replace("=edge", ending), ending)
    fragments = [
        b"",
        b"\0",
        b"\xff" * 4,
        b"\r\n",
        b'"',
        b";",
        b"[",
        b"--edge",
        b"*=x''%ff",
        b"x" * 9999,
    ]
    choices = random.Random(SEED)
    for _ in range(100 * DEPTH):
        at, lost = choices.randrange(len(whole)), choices.choice([0, 1, 4, 40, len(whole)])
        damaged = whole[:at] + choices.choice(fragments) + whole[at + lost :]
        send(route, damaged, kind, damaged)
