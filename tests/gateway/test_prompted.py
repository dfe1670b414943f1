"""The pipeline's answers to a language model that skips or loops. A stand-in provokes each."""

import contextlib

import numpy as np

from tests.gateway.test_remedies import Handler
from tests.support import audio
from tests.support.speakers import LINES, conversation, speaker_model, tower_of
from tests.support.stand_ins import announcement, working
from voxfleet_gateway.asr.pipeline import transcribe
from voxfleet_gateway.asr.request import SpeakerHints, TranscriptionRequest
from voxfleet_gateway.audio.decoding import Decoded
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_services.roles.encoder import Encoder
from voxfleet_services.roles.handler import WorkerContext
from voxfleet_services.runtime import Runtime
from voxfleet_services.texts import compression_ratio
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Capability, Encoded, EncodeTask, Finish, Role
from voxfleet_shared.transcription import Segment, Segments, TranscribeTask

SOUND = "enough words for so much speech"
LOOP = "again and " * 30


def three_phrases():
    return np.concatenate(
        [audio.speak("We all walked home along the river."), audio.silence(1)] * 3
    )


def segment(text, start, end, speaker=None):
    scores = {"avg_logprob": 0, "no_speech_prob": 0, "temperature": 0, "language_probability": 0}
    fields = {"text": text, "start": start, "end": end, "speaker": speaker, "language": ""}
    return Segment(**fields, **scores, compression_ratio=compression_ratio(text))


def reply(*segments, cut_off=False):
    ending = Finish(cut_off=cut_off, prompt_tokens=0, audio_tokens=0, output_tokens=0)
    return Segments(segments=segments, ending=ending)


def each_phrase(task):
    return [segment(SOUND, *phrase) for phrase in task.phrases]


async def heard(bus, redis_server, answer, samples, hints=None, with_speakers=False, **card):
    store = TensorStore(bus)

    async def encode(task):
        await store.put(task.embeddings, {"embeddings": np.zeros(1)})
        return Encoded()

    async def decode(task):
        return answer(task)

    backend = Backend(Settings(redis_url=redis_server.url))
    model = ServedModel("model", announcement().card.model_copy(update={"context": 4096} | card))
    async with contextlib.AsyncExitStack() as stack:
        handlers = {
            model.stage(Role.ENCODER): Handler(EncodeTask, encode),
            model.stage(Role.DECODER): Handler(TranscribeTask, decode),
        }
        if with_speakers:
            real = speaker_model()
            place = WorkerContext(real, Runtime(), store, None)
            handlers[Stage("speaker", Role.ENCODER)] = Encoder(tower_of(real), place)
            await announce(
                bus, announcement(role=Role.ENCODER, model="speaker", card=real.card), 60
            )
            await backend.registry.refresh()
        await stack.enter_async_context(backend.running())
        for stage, handler in handlers.items():
            await stack.enter_async_context(working(bus, handler, stage))
        events = transcribe(backend, TranscriptionRequest(model, speakers=hints), Decoded(samples))
        return [event async for event in events][-1]


def codes(transcript):
    return [notice.code for notice in transcript.notices]


async def test_speech_that_was_passed_over_is_heard_in_its_place(bus, redis_server):
    def answer(task):
        if len(task.phrases) == 1:
            return reply(segment("what was missing", *task.phrases[0]))
        return reply(*each_phrase(task)[::2])

    result = await heard(bus, redis_server, answer, three_phrases())
    assert (result.text, codes(result)) == (f"{SOUND} what was missing {SOUND}", [])


async def test_a_model_that_stops_early_is_given_the_rest(bus, redis_server):
    result = await heard(bus, redis_server, lambda t: reply(each_phrase(t)[0]), three_phrases())
    assert (result.text, codes(result)) == (" ".join([SOUND] * 3), [])


async def test_a_gap_that_remains_is_reported_with_its_times(bus, redis_server):
    phrases = []

    def answer(task):
        phrases.extend(task.phrases)
        return reply(*each_phrase(task)[::2]) if len(task.phrases) == 3 else reply()

    [notice] = (await heard(bus, redis_server, answer, three_phrases())).notices
    assert notice.code == "speech_missed"
    assert "from {:.1f} s to {:.1f} s".format(*phrases[1]) in notice.message


async def test_a_loop_is_withheld_and_redone(bus, redis_server):
    def answer(task):
        first, *others = each_phrase(task)
        if len(task.phrases) < 3:
            return reply(first, *others)
        return reply(first, *[first] * 9, cut_off=True)

    result = await heard(bus, redis_server, answer, three_phrases())
    assert (result.text, codes(result)) == (" ".join([SOUND] * 3), [])


async def test_a_loop_that_remains_is_delivered_with_a_warning_after_bounded_work(
    bus, redis_server
):
    seconds = []

    def answer(task):
        seconds.append(task.seconds)
        return reply(segment(LOOP, 0, task.seconds))

    result = await heard(bus, redis_server, answer, three_phrases())
    assert (result.text, codes(result)) == (LOOP.strip(), ["repetition"])
    assert seconds[0] < sum(seconds) <= 3 * seconds[0] + 0.01


async def test_own_labels_are_linked_only_with_a_speaker_model(bus, redis_server):
    def answer(task):
        return reply(segment(SOUND * 2, task.phrases[0][0], task.phrases[-1][1], "S01"))

    voices = "woman", "man", "woman"
    lines = (audio.speak(line, voice) for line, voice in zip(LINES, voices, strict=False))
    samples = np.concatenate([np.pad(line, (0, 6 * audio.RATE - len(line))) for line in lines])
    card = {"window_seconds": 6, "capabilities": (Capability.DIARIZATION,)}
    alone = await heard(bus, redis_server, answer, samples, **card)
    assert (alone.speakers, codes(alone)) == (["S01", "S02", "S03"], ["speakers_unlinked"])
    linked = await heard(bus, redis_server, answer, samples, with_speakers=True, **card)
    assert ([each.speaker for each in linked.passages], codes(linked)) == (
        ["S01", "S02", "S01"],
        [],
    )


async def test_a_model_that_gives_no_times_gets_speakers_too(bus, redis_server):
    def answer(task):
        return reply(segment(" ".join(LINES[:4]), task.phrases[0][0], task.phrases[-1][1]))

    samples, _ = conversation("woman", "man", "woman", "man")
    result = await heard(bus, redis_server, answer, samples, SpeakerHints(), with_speakers=True)
    assert [each.speaker for each in result.passages] == list("ABAB")
    assert result.text == " ".join(LINES[:4])
