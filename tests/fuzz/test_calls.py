"""Any events, in any order, leave a session that still answers and has reported no server error."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.sync.client import connect

from tests.fuzz.effort import DEPTH, HANG_S, searching
from tests.support.calls import quiet, turn
from tests.support.client_events import (
    CALL,
    ITEM,
    QUIET,
    RESPONSE,
    SPEECH,
    junk,
    nearly_valid,
    one,
    valid,
)
from tests.support.json_mutations import as_json
from tests.support.realtime import message
from voxfleet_gateway.schemas.realtime_options import SessionOptions

pytestmark = [pytest.mark.fuzz, pytest.mark.timeout(900 * DEPTH)]

SETTLE = object()
"""A step that waits for the responses under way. Other steps race with them."""
TALK = {"type": "input_audio_buffer.append", "audio": SPEECH}
BRIEF = {"type": "realtime", "model": "random", "max_output_tokens": 8}
kinds = [valid] * 6 + [nearly_valid] * 3 + [junk | st.binary(), one(TALK), one(SETTLE)]
steps = st.lists(st.sampled_from(kinds).flatmap(lambda kind: kind), min_size=8, max_size=25)


class Client:
    def __init__(self, socket, sounds):
        self.events = []
        self._socket, self._values, self._open = socket, dict(sounds), set()

    def send(self, event):
        if isinstance(event, bytes):
            return self._socket.send(event)
        text = as_json(event)
        for placeholder, value in self._values.items():
            text = text.replace(f'"{placeholder}"', json.dumps(value))
        return self._socket.send(text)

    def answers(self, event):
        """The events that came by the time that this one had been handled."""
        before = len(self.events)
        self.send(event)
        self.send({"type": "unknown", "event_id": "the barrier"})
        while self._read().get("error", {}).get("event_id") != "the barrier":
            pass
        self.events.pop()
        return self.events[before:]

    def settle(self):
        while self._open:
            self._read()

    def _read(self):
        text = self._socket.recv(HANG_S)
        assert '"server_error"' not in text, text
        self.events.append(event := json.loads(text, parse_constant=pytest.fail))
        if item := event.get("item"):
            self._values |= {ITEM: item["id"]}
            self._values |= {CALL: item["call_id"]} if "call_id" in item else {}
        if event["type"] == "response.created":
            self._values[RESPONSE] = event["response"]["id"]
            self._open.add(event["response"]["id"])
        elif event["type"] == "response.done":
            self._open.remove(event["response"]["id"])
        return event


@pytest.fixture(scope="module")
def sounds():
    made = {SPEECH: turn("Hello there."), QUIET: quiet(1)}
    return {name: base64.b64encode(sound).decode() for name, sound in made.items()}


def assert_it_answers(client):
    defaults = dict.fromkeys(SessionOptions.model_fields) | {"output_modalities": ["text"]}
    answers = client.answers({"type": "session.update", "session": defaults | BRIEF})
    assert "session.updated" in [event["type"] for event in answers], answers
    asked = {"conversation": "none", "input": [message("Hi.")], "metadata": {"is": "the last"}}
    client.answers({"type": "response.create", "response": asked})
    client.settle()
    ends = [event["response"] for event in client.events if event["type"] == "response.done"]
    [last] = [response for response in ends if response["metadata"] == asked["metadata"]]
    assert last["status"] in ("completed", "incomplete"), last


@searching(30)
@given(steps=steps)
def test_a_session_outlives_any_events(target, sounds, outcomes, steps):
    address = target.url.replace("http", "ws", 1) + "/v1/realtime"
    with connect(address, proxy=None, max_size=None, open_timeout=HANG_S) as socket:
        client = Client(socket, sounds)
        client.answers({"type": "session.update", "session": BRIEF})
        for step in steps:
            if step is SETTLE:
                client.settle()
            else:
                is_refused = any(event["type"] == "error" for event in client.answers(step))
                outcomes["Realtime events", "refused" if is_refused else "accepted"] += 1
        client.settle()
        assert_it_answers(client)
    ends = (event["response"] for event in client.events if event["type"] == "response.done")
    outcomes.update(("Realtime responses", response["status"]) for response in ends)
