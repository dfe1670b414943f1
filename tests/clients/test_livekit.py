"""LiveKit's OpenAI plugin, and an AgentSession with a microphone and a speaker for its room."""

import asyncio
import contextlib
import time

import pytest
from livekit import rtc
from livekit.agents import Agent, AgentSession, APIConnectOptions, function_tool, utils
from livekit.agents.stt import SpeechEventType
from livekit.agents.voice import io
from livekit.plugins import openai

from tests.clients.support import INSTRUCTIONS, QUESTION, RATE, REQUEST, TO_READ, until, words

NO_RETRY = APIConnectOptions(max_retry=0, timeout=60)
"""A retry would hide a fault."""


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="recordings")
        self._frames = asyncio.Queue()

    def play(self, packets):
        for packet in packets:
            self._frames.put_nowait(frame(packet))

    async def __anext__(self):
        # In real time, or LiveKit's cancellation of one reply would arrive during the next.
        frame = await self._frames.get()
        await asyncio.sleep(frame.duration)
        return frame


class Speaker(io.AudioOutput):
    """Plays at once. If it `stalls`, it is a tenth of a second in until it is interrupted."""

    def __init__(self, stalls=False):
        super().__init__(label="memory", capabilities=io.AudioOutputCapabilities(pause=False))
        self.replies, self._stalls, self._playing = [], stalls, False

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._playing:
            self._playing = True
            self.replies.append(bytearray())
            self.on_playback_started(created_at=time.time())
        self.replies[-1] += frame.data.tobytes()

    def flush(self):
        super().flush()
        if self._playing and not self._stalls:
            self._finish(len(self.replies[-1]) / 2 / RATE, interrupted=False)

    def clear_buffer(self):
        if self._playing:
            self._finish(0.1, interrupted=True)

    def _finish(self, seconds, interrupted):
        self._playing = False
        self.on_playback_finished(playback_position=seconds, interrupted=interrupted)


def frame(sound):
    return rtc.AudioFrame(sound, RATE, 1, len(sound) // 2)


@pytest.fixture
async def livekit(fleet):
    async with utils.http_context.open():
        yield fleet.documented("LiveKit")


@contextlib.asynccontextmanager
async def call(errors, llm, speaker, tools=()):
    # By default it would mute the microphone during the first three seconds of a reply.
    async with AgentSession(llm=llm, aec_warmup_duration=None) as session:
        session.on("error", errors.append)
        session.input.audio, session.output.audio = Microphone(), speaker
        await session.start(Agent(instructions=INSTRUCTIONS, tools=list(tools)), record=False)
        yield session


def messages(session, role):
    return [message for message in session.history.messages() if message.role == role]


@pytest.mark.parametrize("options", [{}, {"model": "whisper-1"}], ids=["json", "verbose_json"])
async def test_a_recording_is_transcribed(fleet, livekit, options):
    livekit.stt.update_options(**options)
    event = await livekit.stt.recognize(frame(fleet.recording(QUESTION)), conn_options=NO_RETRY)

    assert words(event.alternatives[0].text) == words(QUESTION)
    assert event.alternatives[0].language == "en"


@pytest.mark.parametrize("turns_found_by", ["server", "client"])
async def test_each_turn_of_a_stream_is_transcribed(fleet, livekit, turns_found_by):
    committing = openai.STT(**livekit.server, model="gpt-realtime-whisper")
    stt = livekit.live_stt if turns_found_by == "server" else committing
    transcribed = []
    async with stt, stt.stream(conn_options=NO_RETRY) as stream, asyncio.timeout(120):
        for line in (REQUEST, QUESTION):
            for packet in fleet.packets(line):
                stream.push_frame(frame(packet))
            async for event in stream:
                if event.type == SpeechEventType.FINAL_TRANSCRIPT:
                    transcribed.append(words(event.alternatives[0].text))
                    break

    assert transcribed == [words(REQUEST), words(QUESTION)]


@pytest.mark.parametrize("options", [{}, {"model": "tts-1"}], ids=["events", "bytes"])
async def test_text_is_read(fleet, livekit, options):
    async with livekit.tts as tts:
        tts.update_options(**options)
        tts.prewarm()
        speech = await tts.synthesize(TO_READ[0], conn_options=NO_RETRY).collect()

    assert speech.sample_rate == RATE
    await fleet.assert_says(speech.data.tobytes(), TO_READ[0])


async def test_a_conversation_is_interrupted_and_goes_on(fleet, livekit, errors):
    speaker = Speaker(stalls=True)
    async with call(errors, livekit.llm, speaker) as session:
        events = []
        realtime = session.current_agent.realtime_llm_session
        realtime.on("openai_server_event_received", lambda event: events.append(event["type"]))
        session.input.audio.play(fleet.packets(REQUEST))
        await until(lambda: speaker.replies, errors)
        session.input.audio.play(fleet.packets(QUESTION))
        await until(lambda: len(speaker.replies) == 2, errors)
        await until(lambda: len(messages(session, "user")) == 2, errors)
        roles = [message.role for message in realtime.chat_ctx.messages()]

    transcribed = [words(message.text_content) for message in messages(session, "user")]
    assert transcribed == [words(REQUEST), words(QUESTION)]
    assert "conversation.item.truncated" in events
    assert roles == ["user", "assistant", "user", "assistant"]


async def test_a_function_is_called_and_its_result_answered(fleet, livekit, errors):
    cities, speaker = [], Speaker()

    @function_tool
    async def weather(city: str):
        """The weather."""
        cities.append(city)
        return "42 degrees"

    llm = openai.realtime.RealtimeModel(**livekit.server, model="tool-user")
    async with call(errors, llm, speaker, [weather]) as session:
        session.generate_reply(user_input="Is it warm in Paris?")
        await until(lambda: len(messages(session, "assistant")) == 2, errors)

    said = [message.text_content.strip() for message in messages(session, "assistant")]
    assert said == ["Let me look.", "Forty-two."]
    assert cities == ["Paris"]
    assert len(speaker.replies) == 2
