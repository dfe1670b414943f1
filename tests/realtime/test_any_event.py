"""The checks on events, with no fleet. `make test-fuzz` sends the same events to real sessions."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client_events import nearly_valid, valid
from tests.support.json_mutations import as_json
from voxfleet_gateway.api.openai.realtime.inbound import response_config, session_config
from voxfleet_gateway.schemas import realtime_events
from voxfleet_gateway.schemas.json_parsing import parse_json_object
from voxfleet_gateway.schemas.realtime_options import SessionOptions
from voxfleet_shared.errors import InvalidRequestError


def apply(options, message):
    match event := realtime_events.parse_client_event(parse_json_object(as_json(message).encode())):
        case realtime_events.SessionUpdateEvent():
            return options.merge(event.session)
        case realtime_events.ResponseCreateEvent():
            response_config(options.merge(event.response.overrides())).offered_tools()
    return options


@settings(max_examples=150)
@given(st.lists(valid | nearly_valid, min_size=4, max_size=8))
def test_an_event_is_accepted_or_refused_and_the_session_shown_can_be_sent_back(messages):
    options = SessionOptions()
    for message in messages:
        with contextlib.suppress(InvalidRequestError):
            session_config(changed := apply(options, message))
            options = changed
        shown = json.loads(json.dumps(options.view("sess"), allow_nan=False))
        assert options.merge(shown).view("sess") == shown
