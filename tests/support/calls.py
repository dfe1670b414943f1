"""Audio and events to send in a call, and checks on what comes back."""

import numpy as np

from tests.support import corpus
from tests.support.audio import silence, speak
from tests.support.realtime import message, on_the_wire

TRANSCRIPTION = "conversation.item.input_audio_transcription"
READ = "Read the user text aloud verbatim."


def turn(text, format="audio/pcm", pause_s=1):
    return on_the_wire(np.concatenate([silence(0.5), speak(text), silence(pause_s)]), format)


def quiet(seconds):
    return on_the_wire(silence(seconds))


def reading(text, **fields):
    return {"instructions": READ, "input": [message(text)], **fields}


def said(item_or_response):
    items = item_or_response.get("output", [item_or_response])
    parts = (part for item in items for part in item.get("content", ()))
    return "".join(part.get("transcript") or part.get("text") or "" for part in parts)


def is_close(transcript, text):
    return corpus.character_error_rate([text], [transcript]) < 20


def kinds(events):
    """Their types in order, with each run of deltas as one."""
    types = [event["type"] for event in events]
    return [t for at, t in enumerate(types) if not t.endswith(".delta") or t not in types[:at]]


async def refused(caller, type, **fields):
    await caller.send(type, event_id="mine", **fields)
    error = (await caller.next("error"))["error"]
    assert error["event_id"] == "mine"
    return error
