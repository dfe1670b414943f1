"""The Agents SDK's VoicePipeline and RealtimeRunner."""

import asyncio
import contextlib

import numpy as np
import pytest
from agents import Agent, OpenAIChatCompletionsModel, function_tool
from agents.realtime import RealtimeAgent, RealtimePlaybackTracker, RealtimeRunner
from agents.voice import (
    AudioInput,
    SingleAgentVoiceWorkflow,
    StreamedAudioInput,
    VoicePipeline,
    VoiceWorkflowBase,
)
from openai import AsyncOpenAI

from tests.clients.support import INSTRUCTIONS, MAX_TOKENS, QUESTION, REQUEST, TO_READ, until, words


class Reciter(VoiceWorkflowBase):
    """Keeps each transcript, and answers each turn with the next line."""

    def __init__(self):
        self.transcribed, self._lines = [], iter(TO_READ)

    async def run(self, transcription):
        self.transcribed.append(words(transcription))
        yield next(self._lines)


class Call:
    """What a realtime session has reported."""

    def __init__(self, session):
        self.session, self.events = session, []

    async def listen(self, errors):
        async for event in self.session:
            self.events.append(event)
            if event.type == "error":
                errors.append(event.error)

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    def retrieved(self, item_id):
        """As the server last gave it. The SDK's history never takes an empty transcript."""
        raw = (e.data.data for e in self.of("raw_model_event") if e.data.type == "raw_server_event")
        items = (event["item"] for event in raw if event["type"] == "conversation.item.retrieved")
        return [item for item in items if item["id"] == item_id][-1]

    def said(self, role):
        history = self.of("history_updated")[-1].history if self.of("history_updated") else []
        items = [item for item in history if item.type == "message" and item.role == role]
        return ["".join(getattr(part, "transcript", "") or "" for part in i.content) for i in items]


@pytest.fixture
def agents(fleet):
    return fleet.documented("OpenAI Agents SDK")


@contextlib.asynccontextmanager
async def calling(errors, agent, model_config):
    async with await RealtimeRunner(agent).run(model_config=model_config) as session:
        call = Call(session)
        listener = asyncio.create_task(call.listen(errors))
        yield call
    await listener


def samples(sound):
    return np.frombuffer(sound, np.int16)


async def sound_of(result):
    async with asyncio.timeout(120):
        events = [event async for event in result.stream()]
    return b"".join(e.data.tobytes() for e in events if e.type == "voice_stream_event_audio")


@pytest.mark.parametrize("tts_model", [None, "gpt-4o-mini-tts"], ids=["realtime", "rest"])
async def test_a_recording_is_transcribed_and_text_is_read(fleet, agents, tts_model):
    reciter = Reciter()
    pipeline = VoicePipeline(workflow=reciter, tts_model=tts_model, config=agents.config)
    sound = await sound_of(await pipeline.run(AudioInput(samples(fleet.recording(QUESTION)))))

    assert reciter.transcribed == [words(QUESTION)]
    await fleet.assert_says(sound, TO_READ[0])


async def test_each_turn_of_a_stream_is_transcribed_and_answered(fleet, agents):
    reciter, microphone = Reciter(), StreamedAudioInput()
    for packet in fleet.packets(REQUEST) + fleet.packets(QUESTION):
        await microphone.add_audio(samples(packet))
    await microphone.add_audio(None)
    pipeline = VoicePipeline(workflow=reciter, config=agents.config)
    sound = await sound_of(await pipeline.run(microphone))

    assert reciter.transcribed == [words(REQUEST), words(QUESTION)]
    await fleet.assert_says(sound, " ".join(TO_READ))


async def test_a_text_agent_calls_a_function_between_hearing_and_speaking(fleet, agents):
    cities = []
    async with AsyncOpenAI(base_url=f"{fleet.url}/v1", api_key="unused") as client:
        model = OpenAIChatCompletionsModel("tool-user", client)
        workflow = SingleAgentVoiceWorkflow(Agent("Guide", model=model, tools=[weather(cities)]))
        pipeline = VoicePipeline(workflow=workflow, tts_model="tts-1", config=agents.config)
        sound = await sound_of(await pipeline.run(AudioInput(samples(fleet.recording(QUESTION)))))

    assert cities == ["Paris"]
    assert "look" in words(await fleet.transcribe(sound))


async def test_a_conversation_keeps_only_what_was_played(fleet, agents, errors):
    speaker = RealtimePlaybackTracker()
    model_config = agents.model_config | {
        "playback_tracker": speaker,
        "initial_model_settings": {"max_output_tokens": MAX_TOKENS},
    }
    async with calling(
        errors, RealtimeAgent("Guide", instructions=INSTRUCTIONS), model_config
    ) as call:
        await call.session.send_audio(fleet.recording(REQUEST))
        [first, *_] = await until(lambda: call.of("audio"), errors)
        speaker.on_play_ms(first.item_id, first.content_index, 20)
        await call.session.send_audio(fleet.recording(QUESTION))
        await until(lambda: len(call.of("agent_end")) == 2, errors)

    _, answer = call.said("assistant")
    assert [words(text) for text in call.said("user")] == [words(REQUEST), words(QUESTION)]
    assert [event.item_id for event in call.of("audio_interrupted")] == [first.item_id]
    assert len(words(call.retrieved(first.item_id)["content"][0]["transcript"])) <= 1
    assert words(answer)
    assert call.of("audio")[-1].item_id != first.item_id


async def test_a_function_is_called_and_its_result_answered(fleet, agents, errors):
    cities = []
    model_config = agents.model_config | {"initial_model_settings": {"model_name": "tool-user"}}
    async with calling(
        errors, RealtimeAgent("Guide", tools=[weather(cities)]), model_config
    ) as call:
        await call.session.send_message("Is it warm in Paris?")
        await until(lambda: len(call.of("agent_end")) == 2, errors)

    assert [text.strip() for text in call.said("assistant")] == ["Let me look.", "Forty-two."]
    assert cities == ["Paris"]


def weather(cities):
    @function_tool
    def weather(city: str):
        """The weather."""
        cities.append(city)
        return "42 degrees"

    return weather
