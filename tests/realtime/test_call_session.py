"""A session driven as an adapter drives it, with no JSON and no socket."""

import asyncio
import itertools
from dataclasses import replace

import numpy as np
import pytest

from tests.support.audio import silence, speak
from tests.support.calls import is_close
from tests.support.sentences import VARIED
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_gateway.session import events
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig, SessionConfig
from voxfleet_gateway.session.context import Channel
from voxfleet_gateway.session.items import FunctionOutputItem
from voxfleet_gateway.session.session import open_session
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.messages import SAMPLE_RATE

QUESTION = "Is it warm in Paris?"
WEATHER = {"name": "weather", "parameters": {"type": "object"}}
RESPONSE = ResponseConfig("tool-user", "alloy", temperature=0, tools=[WEATHER], tag="mine")
CONFIG = SessionConfig(RESPONSE, TranscriptionForm(model="asr", language="en"))


@pytest.fixture
async def backend(call_fleet, tmp_path):
    backend = Backend(load_settings(config=call_fleet.folder / "fleet.yaml", data_dir=tmp_path))
    async with backend.running():
        await backend.registry.refresh()
        yield backend


async def say(session, text):
    samples = np.concatenate([silence(0.5), speak(text), silence(1)])
    await session.append_audio(np.array_split(samples, 100), len(samples) / SAMPLE_RATE)


async def read_until(channel, is_last):
    seen = []
    async with asyncio.timeout(180):
        async for event in channel:
            seen.append(event)
            if is_last(event):
                break
    return seen


def ends_response(event):
    return isinstance(event, events.ResponseUpdate) and event.reason


def name(event):
    stage = "Done" if getattr(event, "is_done", False) or ends_response(event) else "Added"
    return type(event).__name__.replace("Update", stage)


def only(seen, kind):
    return [event for event in seen if isinstance(event, kind)]


async def test_a_spoken_turn_gets_speech_and_a_function_call(backend):
    channel = Channel()
    async with open_session(backend, CONFIG, channel) as session:
        with pytest.raises(events.CommandError) as rejected:
            session.commit_audio()
        assert rejected.value.reason == "buffer_empty"
        await say(session, QUESTION)
        seen = await read_until(channel, ends_response)
        message, call = seen[-1].output
        await session.add_item(FunctionOutputItem(call.call_id, "42"))
        await session.respond(replace(RESPONSE, speaks=False))
        answer = await read_until(channel, ends_response)
        session.truncate_item(message.id, 0, played_ms=0)
        assert session.get_item(message.id).parts[0].text == ""

    transcripts = (events.PartialTranscript, events.FinalTranscript)  # They race with the response.
    kinds = (name(event) for event in seen if not isinstance(event, transcripts))
    assert " ".join(kind for kind, _ in itertools.groupby(kinds)) == (
        "SpeechStarted SpeechStopped TurnCommitted ItemAdded ItemDone ResponseAdded "
        "OutputItemAdded ItemAdded ContentAdded TextOutput AudioOutput ContentDone "
        "ItemDone OutputItemDone "
        "OutputItemAdded ItemAdded FunctionCalled ItemDone OutputItemDone ResponseDone"
    )
    [final] = only(seen, events.FinalTranscript)
    assert is_close(final.result.text, QUESTION)
    assert sum(len(event.samples) for event in only(seen, events.AudioOutput)) > OUTPUT_RATE / 3
    assert (seen[-1].reason, seen[-1].config.tag) == ("completed", "mine")
    assert call.name == "weather"
    assert "".join(event.text for event in only(answer, events.TextOutput)).strip() == "Forty-two."

    # Events are snapshots: the transcript, the reply and the truncation all came after these.
    user, assistant, function = (event.item for event in seen if name(event) == "ItemAdded")
    assert (user.parts[0].emitted_text, assistant.parts, function.arguments) == (None, (), "")
    assert (assistant.status, message.parts[0].text) == ("in_progress", "Let me look.")


async def test_audio_waits_for_its_reader_so_a_barge_in_finds_none_queued(backend):
    channel = Channel()
    async with open_session(backend, CONFIG, channel) as session:
        await session.respond(RESPONSE, ReadAloud(" ".join(VARIED)))
        await read_until(channel, lambda event: isinstance(event, events.AudioOutput))
        await say(session, QUESTION)
        seen = await read_until(channel, ends_response)
    assert seen[-1].reason == "barge_in"
    assert not only(seen, events.AudioOutput)
    assert not backend.live_transcriptions  # Leaving the block ended the call's work.
