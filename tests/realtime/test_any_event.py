"""The checks on events, with no fleet. `make test-fuzz` sends the same events to real sessions."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client_events import nearly_valid, valid
from tests.support.spoiling import as_json
from voxfleet_gateway.schemas.json_parsing import json_fields
from voxfleet_gateway.session import client_events
from voxfleet_gateway.session.options import Options
from voxfleet_shared.errors import InvalidRequestError


def updated(options, message):
    match event := client_events.parse(json_fields(as_json(message).encode())):
        case client_events.UpdateSession():
            return options.updated(event.session)
        case client_events.CreateResponse():
            options.updated(event.response.overrides()).offered_tools()
    return options


@settings(max_examples=150)
@given(st.lists(valid | nearly_valid, min_size=4, max_size=8))
def test_an_event_is_taken_or_refused_and_the_session_shown_can_be_sent_back(messages):
    options = Options()
    for message in messages:
        with contextlib.suppress(InvalidRequestError):
            options = updated(options, message)
        shown = json.loads(json.dumps(options.view(), allow_nan=False))
        assert options.updated(shown).view() == shown
