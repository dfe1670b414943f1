"""Pipecat's OpenAI services, each in a running pipeline."""

import asyncio
import contextlib

import pytest
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner

from tests.clients.support import (
    INSTRUCTIONS,
    MAX_TOKENS,
    QUESTION,
    RATE,
    REQUEST,
    TO_READ,
    until,
    words,
)


class Tap(FrameProcessor):
    """Keeps the frames that pass, where an output transport would play them."""

    def __init__(self):
        super().__init__()
        self.frames = []

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.frames.append(frame)
        await self.push_frame(frame, direction)

    def of(self, kind):
        return [frame for frame in self.frames if isinstance(frame, kind)]

    def sound(self):
        return b"".join(frame.audio for frame in self.of(frames.TTSAudioRawFrame))


@pytest.fixture
def pipecat(fleet):
    return fleet.documented("Pipecat")


@contextlib.asynccontextmanager
async def running(errors, *processors):
    worker = PipelineWorker(Pipeline(processors), params=PipelineParams(audio_in_sample_rate=RATE))
    started = []
    worker.add_event_handler("on_pipeline_started", lambda _, frame: started.append(frame))
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    run = asyncio.create_task(runner.run())
    try:
        await until(lambda: started, errors)
        yield worker
    finally:
        await worker.cancel()
        await run


def microphone(fleet, line):
    return [frames.InputAudioRawFrame(packet, RATE, 1) for packet in fleet.packets(line)]


def texts(context, role):
    return [m["content"] for m in context.get_messages() if m["role"] == role and m.get("content")]


@pytest.mark.parametrize("service", ["stt", "live_stt"])
async def test_each_turn_is_transcribed(fleet, pipecat, errors, service):
    tap = Tap()
    async with running(errors, getattr(pipecat, service), tap) as worker:
        for line in (REQUEST, QUESTION):
            await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
            await worker.queue_frames(microphone(fleet, line))
            await worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        await until(lambda: len(tap.of(frames.TranscriptionFrame)) >= 2, errors)

    transcribed = [words(frame.text) for frame in tap.of(frames.TranscriptionFrame)]
    assert transcribed == [words(REQUEST), words(QUESTION)]


@pytest.mark.parametrize("service", ["tts", "live_tts"])
async def test_sentences_are_read_in_order(fleet, pipecat, errors, service):
    tap = Tap()
    async with running(errors, getattr(pipecat, service), tap) as worker:
        await worker.queue_frames(frames.TTSSpeakFrame(sentence) for sentence in TO_READ)
        await until(lambda: len(tap.of(frames.TTSStoppedFrame)) >= 2, errors)

    first = tap.of(frames.TTSAudioRawFrame)[0].context_id
    opening = [f.audio for f in tap.of(frames.TTSAudioRawFrame) if f.context_id == first]
    await fleet.assert_says(b"".join(opening), TO_READ[0])
    await fleet.assert_says(tap.sound(), " ".join(TO_READ))


async def test_reading_goes_on_after_an_interruption(fleet, pipecat, errors):
    tap = Tap()
    async with running(errors, pipecat.live_tts, tap) as worker:
        await worker.queue_frames(frames.TTSSpeakFrame(REQUEST) for _ in range(4))
        await until(tap.sound, errors)
        await worker.queue_frame(frames.InterruptionFrame())
        await until(lambda: tap.of(frames.InterruptionFrame), errors)
        tap.frames.clear()
        await worker.queue_frame(frames.TTSSpeakFrame(TO_READ[1]))
        await until(lambda: tap.sound() and tap.of(frames.TTSStoppedFrame), errors)

    await fleet.assert_says(tap.sound(), TO_READ[1])


async def test_a_conversation_is_interrupted_and_goes_on(fleet, pipecat, errors):
    transcribed = events.AudioInput(transcription=events.InputAudioTranscription())
    properties = events.SessionProperties(
        instructions=INSTRUCTIONS,
        max_output_tokens=MAX_TOKENS,
        audio=events.AudioConfiguration(input=transcribed),
    )
    settings = OpenAIRealtimeLLMService.Settings(session_properties=properties)
    llm, tap = OpenAIRealtimeLLMService(**pipecat.socket, settings=settings), Tap()
    items = []
    llm.add_event_handler("on_conversation_item_created", lambda _, __, item: items.append(item))
    context = LLMContext([{"role": "user", "content": REQUEST}])
    user, assistant = LLMContextAggregatorPair(context)

    async with running(errors, user, llm, tap, assistant) as worker:
        await worker.queue_frame(frames.LLMRunFrame())
        await until(tap.sound, errors)
        await worker.queue_frames(microphone(fleet, QUESTION))
        await until(lambda: tap.of(frames.InterruptionFrame), errors)
        await until(lambda: len(items) == 4, errors)
        await until(lambda: len(texts(context, "user")) == 2, errors)
        await until(lambda: context.get_messages()[-1]["role"] == "assistant", errors)
        answer = await llm.retrieve_conversation_item(items[-1].id)

    assert [item.role for item in items] == ["user", "assistant", "user", "assistant"]
    assert words(texts(context, "user")[1]) == words(QUESTION)
    assert words(texts(context, "assistant")[-1]) == words(answer.content[0].transcript) != []


async def test_a_function_is_called_and_its_result_answered(fleet, pipecat, errors):
    calls = []

    async def weather(call):
        calls.append(call.arguments)
        await call.result_callback({"degrees": 42})

    llm, tap = pipecat.llm, Tap()
    llm = OpenAIRealtimeLLMService(**pipecat.socket, settings=llm.Settings(model="tool-user"))
    llm.register_function("weather", weather)
    tool = FunctionSchema("weather", "The weather.", {"city": {"type": "string"}}, ["city"])
    context = LLMContext([{"role": "user", "content": "Is it warm in Paris?"}], [tool])
    user, assistant = LLMContextAggregatorPair(context)

    async with running(errors, user, llm, tap, assistant) as worker:
        await worker.queue_frame(frames.LLMRunFrame())
        await until(lambda: "Forty-two" in "".join(texts(context, "assistant")), errors)

    assert calls == [{"city": "Paris"}]
    assert tap.sound()
