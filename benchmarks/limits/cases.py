"""Requests and Realtime events that each make one field as large as they are asked to."""

import base64
import functools
import io
import json
import os
import wave
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.numpy

from benchmarks.echo import CARDS
from tests.support.encoding import encode_whole
from tests.support.realtime import message
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_shared.formats import AudioFormat

Json = dict[str, Any]
MB = 1 << 20

_HEARING = "/v1/audio/transcriptions"
_CHAT = "/v1/chat/completions"
_SPEECH = "/v1/audio/speech"
_SECRETS = "/v1/realtime/client_secrets"


@dataclass(frozen=True)
class Post:
    path: str
    body: Json | bytes
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """With any, it is a multipart form."""


@dataclass(frozen=True)
class Events:
    events: list[Json]
    last: str = "input_audio_buffer.cleared"
    """The server's event that ends the case."""
    count: int = 1


@dataclass(frozen=True)
class Case:
    name: str
    usual: int
    limit: int
    build: Callable[[int], Post | Events]
    refused: bool = False
    """At its limit it is read, and must then get an error."""


def _text(size: int) -> str:
    """With an emoji, which makes Python keep four bytes for every character."""
    return ("🙂 " + "The quick fox, 漢字, jumps.\n" * (size // 25 + 1))[:size]


def _prose(size: int) -> str:
    return ("It costs $12.50, and Dr. Lee pays on 3 May. " * (size // 40 + 1))[:size]


@functools.lru_cache(maxsize=2)
def _silence(seconds: int) -> bytes:
    second = np.zeros(OUTPUT_RATE, np.float32)
    encode_whole(AudioFormat.FLAC, [second] * seconds, file := io.BytesIO())
    return file.getvalue()


def _dense_wav(size_bytes: int) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 4, 96_000, 0, "NONE", ""))
        writer.writeframes(bytes(size_bytes))
    return file.getvalue()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _hear(**fields: Any) -> Post:
    return Post(_HEARING, {"model": "asr", **fields}, {"file": ("a.flac", _silence(1))})


def _hear_json(data: bytes, **fields: Any) -> Post:
    return Post(_HEARING, {"model": "asr", "input_audio": {"data": _base64(data)}, **fields})


def _embeddings(rows: int) -> Post:
    tensors = {"embeddings": np.ones((rows, CARDS["audio-llm"].width), np.float32)}
    file = safetensors.numpy.save(tensors)
    return Post("/v1/audio/embeddings", {"model": "audio-llm"}, {"embeddings": ("a", file)})


def _chat(content: Any = "Hi.", model: str = "audio-llm", **fields: Any) -> Post:
    messages = [{"role": "user", "content": content}]
    return Post(_CHAT, {"model": model, "messages": messages, **fields})


def _clips(count: int, seconds: int) -> list[Json]:
    """Each file is different, so that no transcript is cached."""
    sounds = (_silence(seconds) + os.urandom(8) for _ in range(count))
    return [{"type": "input_audio", "input_audio": {"data": _base64(it)}} for it in sounds]


def _halves(seconds: int) -> list[Json]:
    return _clips(1, seconds // 2) + _clips(1, seconds // 2 - 1)


def _speak(text: str = "Hi.", **fields: Any) -> Post:
    return Post(_SPEECH, {"model": "voice", "voice": "alloy", "input": text, **fields})


def _free_form(kilobytes: int) -> Json:
    """With as many values as its size allows."""
    return {"enum": [["a" * 27]] * (kilobytes * 31)}


def _functions(count: int, kilobytes: int = 0) -> list[Json]:
    schema = _free_form(kilobytes)
    return [{"name": f"{number:0256}", "parameters": schema} for number in range(count)]


def _tools(functions: list[Json]) -> list[Json]:
    return [{"type": "function", "function": function} for function in functions]


def _raw(value: bytes) -> Post:
    """As a field of a chat that is dropped unread."""
    return Post(_CHAT, json.dumps(_chat().body).encode()[:-1] + b', "metadata": %b}' % value)


def _words(count: int) -> Post:
    words = [{"text": " word", "start": n / 3, "end": (n + 1) / 3} for n in range(count)]
    lines = [{"words": words[at : at + 500]} for at in range(0, count, 500)]
    return Post("/console/subtitles", {"response_format": "srt", "duration": 1e5, "lines": lines})


def _update(**session: Any) -> Json:
    return {
        "type": "session.update",
        "session": {"type": "realtime", "model": "audio-llm", **session},
    }


def _item(item: Json) -> Json:
    return {"type": "conversation.item.create", "item": item}


def _then_clear(*events: Json) -> Events:
    return Events([*events, {"type": "input_audio_buffer.clear"}])


def _answers(events: list[Json], count: int = 16, **response: Any) -> Events:
    response = {"conversation": "none", "output_modalities": ["text"], **response}
    asked = [{"type": "response.create", "response": response}] * count
    return Events([_update(), *events, *asked], "response.done", count)


def _readings(count: int, text: str = "Hi.", **response: Any) -> Events:
    response = {"read_aloud": True, "input": [message(text)], **response}
    return _answers([], count, output_modalities=["audio"], **response)


def _sound(seconds: int) -> Json:
    part = {"type": "input_audio", "audio": _base64(b"\xff" * 8000 * seconds)}
    return _item({"role": "user", "content": [part]})


_G711 = _update(audio={"input": {"format": {"type": "audio/pcmu"}}})
_CALL = {"id": "a" * 256, "function": {"name": "f"}}
_UNKNOWN = {f"f{number}": 1 for number in range(9990)}
_EMPTY = {"type": "input_text", "text": ""}

CASES = [
    Case("Transcription: prompt", 200, 100_000, lambda n: _hear(prompt=_text(n))),
    Case("Transcription: keywords", 10, 1000, lambda n: _hear(keywords=[_text(100)] * n)),
    Case("Transcription: languages", 2, 200, lambda n: _hear(languages=["en"] * n)),
    Case(
        "Transcription: MB of references",
        1,
        63,
        lambda n: _hear(
            known_speaker_names=list("abcd"), known_speaker_references=["A" * (n * MB // 4)] * 4
        ),
        refused=True,
    ),
    Case(
        "Transcription: MB of audio in JSON",
        1,
        255,
        lambda n: _hear_json(_dense_wav(n * MB * 3 // 4)),
    ),
    Case(
        "Alignment: characters",
        4000,
        1_000_000,
        lambda n: replace(_hear(text=_text(n)), path="/v1/audio/alignments"),
    ),
    Case(
        "Embedding: seconds",
        10,
        1800,
        lambda n: Post(
            "/v1/audio/embeddings", {"model": "audio-llm"}, {"file": ("a", _silence(n))}
        ),
    ),
    Case("Embedding: uploaded rows", 60, 11_280, _embeddings),
    Case("Chat: characters", 4000, 4_000_000, lambda n: _chat(_text(n))),
    Case("Chat: parts", 2, 20_000, lambda n: _chat([{"type": "text", "text": _text(200)}] * n)),
    Case(
        "Chat: messages",
        20,
        10_000,
        lambda n: _chat(messages=[{"role": "user", "name": "n" * 100, "content": _text(200)}] * n),
    ),
    Case(
        "Chat: tool calls",
        2,
        14_000,
        lambda n: _chat(messages=[{"role": "assistant", "tool_calls": [_CALL] * n}]),
    ),
    Case("Chat: tools", 5, 512, lambda n: _chat(tools=_tools(_functions(n)))),
    Case("Chat: KB of tools", 5, 1024, lambda n: _chat(tools=_tools(_functions(1, n)))),
    Case("Chat: stop", 1, 32, lambda n: _chat(stop=[_text(1000)] * n)),
    Case("Chat: logit_bias", 5, 1024, lambda n: _chat(logit_bias=dict.fromkeys(range(n), 1))),
    Case("Chat: clips", 2, 1000, lambda n: _chat(_clips(n, 1))),
    Case("Chat: clips, to a text model", 2, 1000, lambda n: _chat(_clips(n, 1), "chat")),
    Case("Chat: seconds", 10, 3600, lambda n: _chat(_halves(n))),
    Case("Chat: half hours, to a text model", 0, 16, lambda n: _chat(_clips(n or 1, 1800), "chat")),
    Case("Speech: characters", 300, 100_000, lambda n: _speak(_prose(n), response_format="pcm")),
    Case(
        "Speech: lexicon",
        5,
        1000,
        lambda n: _speak(
            "é" * 400, lexicon={f"{at:é<4}".ljust(200, "é"): "b" * 200 for at in range(n)}
        ),
    ),
    Case("Speech: seconds of pauses", 2, 3600, lambda n: _speak("Hi. " + "[pause:2s]" * (n // 2))),
    Case("Subtitles: words", 500, 90_000, _words),
    Case(
        "Secret: instructions",
        1000,
        10**6,
        lambda n: Post(_SECRETS, {"session": {"model": "audio-llm", "instructions": _text(n)}}),
    ),
    Case(
        "Secret: KB of tools",
        5,
        1024,
        lambda n: Post(_SECRETS, {"session": {"tools": _functions(1, n)}}),
    ),
    Case(
        "JSON: MB of text",
        0,
        31,
        lambda n: _raw(b'"%b%b"' % (b"a\\n" * (n * MB // 3), "🙂".encode())),
    ),
    Case(
        "JSON: MB of digits",
        0,
        31,
        lambda n: _raw(b"[%b1]" % ((b"9" * 300 + b",") * (n * MB // 301))),
    ),
    Case("JSON: values", 100, 999_000, lambda n: _raw(json.dumps([*map(str, range(n))]).encode())),
    Case("JSON: lists", 100, 399_000, lambda n: _raw(b"[%b1]" % (b"[[[]]]," * (n // 3)))),
    Case(
        "JSON: names",
        100,
        399_000,
        lambda n: _raw(
            json.dumps([dict.fromkeys(range(at, at + 1000)) for at in range(0, n, 1000)]).encode()
        ),
    ),
    Case("Call: instructions", 1000, 10**6, lambda n: _answers([_update(instructions=_text(n))])),
    Case("Call: KB of tools", 5, 1024, lambda n: _answers([_update(tools=_functions(1, n))])),
    Case(
        "Call: keywords",
        10,
        1000,
        lambda n: _then_clear(
            _update(audio={"input": {"transcription": {"keywords": [_text(100)] * n}}})
        ),
    ),
    Case(
        "Call: seconds in one append",
        1,
        1966,
        lambda n: _then_clear(
            _G711, {"type": "input_audio_buffer.append", "audio": _base64(b"\xff" * 8000 * n)}
        ),
    ),
    Case(
        "Call: seconds in two items",
        10,
        1200,
        lambda n: _answers([_G711, _sound(n // 2), _sound(n // 2 - 1)]),
    ),
    Case(
        "Call: characters in two items",
        400,
        3_999_000,
        lambda n: _answers([_item(message(_text(n // 2)))] * 2),
    ),
    Case("Call: items", 40, 4000, lambda n: _answers([_item(message(_text(700)))] * n)),
    Case(
        "Call: parts",
        40,
        20_000,
        lambda n: _answers([_item({"role": "user", "content": [_EMPTY] * (n // 20)})] * 20),
    ),
    Case(
        "Call: references to an item",
        4,
        4000,
        lambda n: _answers(
            [_item(message(_text(700)) | {"id": "a"})],
            input=[{"type": "item_reference", "id": "a"}] * n,
        ),
    ),
    Case("Call: KB of metadata", 1, 64, lambda n: _answers([], metadata=_free_form(n))),
    Case("Call: readings", 5, 1000, _readings),
    Case("Call: characters to read", 300, 100_000, lambda n: _readings(1, _prose(n))),
    Case(
        "Call: instructions to read",
        80,
        8192,
        lambda n: _readings(
            16,
            read_aloud=None,
            instructions=("Read it aloud. Not x" + ", say" * n)[: n - 3] + " or",
        ),
    ),
]

BEYOND = {
    "20,000 parts of 1 kB": lambda: _chat([{"type": "text", "text": "x" * 1000}] * 20_000),
    "990,000 messages that are numbers": lambda: _chat(messages=[1] * 990_000),
    "A model's name of 38 MB": lambda: _chat(model="m" * 38 * MB),
    "A model's name of 30 MB": lambda: _chat(model="m" * 30 * MB),
    "190,000 unknown fields": lambda: _chat(**{f"f{n}": 1 for n in range(190_000)}),
    "40 silent half hours": lambda: _chat(_clips(40, 1800), "chat"),
    "40,000 uploaded rows": lambda: _embeddings(40_000),
    "Unknown fields in every section of a session": lambda: _then_clear(
        _update(**_UNKNOWN, audio=_UNKNOWN | {"input": _UNKNOWN, "output": _UNKNOWN})
    ),
    "30,000 keywords": lambda: _hear_json(_silence(1), keywords=["word"] * 30_000),
    "400 references to an item of 1 MB": lambda: _answers(
        [_item(message("x" * MB) | {"id": "a"})],
        count=1,
        input=[{"type": "item_reference", "id": "a"}] * 400,
    ),
}
"""Each must be refused."""
