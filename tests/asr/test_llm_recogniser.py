"""The fallbacks for a language model that skips or repeats. A stand-in decoder provokes each."""

import contextlib

import numpy as np

from tests.asr.stubs import run_pipeline, served_model, warning_codes
from tests.support import audio
from tests.support.speakers import LINES, conversation, speaker_model, tower_of
from tests.support.stubs import running_worker, worker_status
from voxfleet_gateway.asr.request import SpeakerHints, TranscriptionRequest
from voxfleet_services.roles.encoder import EncoderHandler
from voxfleet_services.roles.handler import WorkerContext
from voxfleet_services.runtime import Runtime
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.messages import AsrArchitecture, Capability, Finish, Role
from voxfleet_shared.transcription import SegmentsDelta, TimedSegment, compression_ratio

GOOD = "enough words for so much speech"
REPEATED = "again and " * 30


def three_phrases():
    return np.concatenate(
        [audio.speak("We all walked home along the river."), audio.silence(1)] * 3
    )


def segment(text, start, end, speaker=None):
    scores = {"avg_logprob": 0, "no_speech_prob": 0, "temperature": 0, "language_probability": 0}
    fields = {"text": text, "start": start, "end": end, "speaker": speaker, "language": ""}
    return TimedSegment(**fields, **scores, compression_ratio=compression_ratio(text))


def reply(*segments, cut_off=False):
    ending = Finish(cut_off=cut_off, prompt_tokens=0, audio_tokens=0, output_tokens=0)
    return SegmentsDelta(segments=segments, ending=ending)


def each_phrase(task):
    return [segment(GOOD, *phrase) for phrase in task.phrases]


async def transcribe(bus, redis_server, answer, samples, hints=None, with_speakers=False, **card):
    request = TranscriptionRequest(served_model(asr=AsrArchitecture.LLM, **card), speakers=hints)
    async with contextlib.AsyncExitStack() as stack:
        if with_speakers:
            real = speaker_model()
            encoder = EncoderHandler(
                tower_of(real), WorkerContext(real, Runtime(), TensorStore(bus), None)
            )
            await stack.enter_async_context(
                running_worker(bus, encoder, ModelStage("speaker", Role.ENCODER))
            )
            status = worker_status(role=Role.ENCODER, model="speaker", card=real.card)
            await announce(bus, status, 60)
        return await run_pipeline(bus, redis_server, lambda task, _: answer(task), samples, request)


async def test_speech_that_was_skipped_is_recovered_in_its_place(bus, redis_server):
    def answer(task):
        if len(task.phrases) == 1:
            return reply(segment("what was missing", *task.phrases[0]))
        return reply(*each_phrase(task)[::2])

    result = await transcribe(bus, redis_server, answer, three_phrases())
    assert (result.text, warning_codes(result)) == (f"{GOOD} what was missing {GOOD}", [])


async def test_a_model_that_stops_early_is_given_the_rest(bus, redis_server):
    result = await transcribe(
        bus, redis_server, lambda t: reply(each_phrase(t)[0]), three_phrases()
    )
    assert (result.text, warning_codes(result)) == (" ".join([GOOD] * 3), [])


async def test_a_gap_that_remains_is_reported_with_its_times(bus, redis_server):
    phrases = []

    def answer(task):
        phrases.extend(task.phrases)
        return reply(*each_phrase(task)[::2]) if len(task.phrases) == 3 else reply()

    [notice] = (await transcribe(bus, redis_server, answer, three_phrases())).notices
    assert notice.code == "speech_missed"
    assert "from {:.1f} s to {:.1f} s".format(*phrases[1]) in notice.message


async def test_repetition_is_withheld_and_redone(bus, redis_server):
    def answer(task):
        first, *others = each_phrase(task)
        if len(task.phrases) < 3:
            return reply(first, *others)
        return reply(first, *[first] * 9, cut_off=True)

    result = await transcribe(bus, redis_server, answer, three_phrases())
    assert (result.text, warning_codes(result)) == (" ".join([GOOD] * 3), [])


async def test_repetition_that_remains_is_delivered_with_a_warning_after_bounded_work(
    bus, redis_server
):
    seconds = []

    def answer(task):
        seconds.append(task.seconds)
        return reply(segment(REPEATED, 0, task.seconds))

    result = await transcribe(bus, redis_server, answer, three_phrases())
    assert (result.text, warning_codes(result)) == (REPEATED.strip(), ["repetition"])
    assert seconds[0] < sum(seconds) <= 3 * seconds[0] + 0.01


async def test_own_labels_are_linked_only_with_a_speaker_model(bus, redis_server):
    def answer(task):
        return reply(segment(GOOD * 2, task.phrases[0][0], task.phrases[-1][1], "S01"))

    voices = "woman", "man", "woman"
    lines = (audio.speak(line, voice) for line, voice in zip(LINES, voices, strict=False))
    samples = np.concatenate([np.pad(line, (0, 6 * audio.RATE - len(line))) for line in lines])
    card = {"window_seconds": 6, "capabilities": (Capability.DIARIZATION,)}
    alone = await transcribe(bus, redis_server, answer, samples, **card)
    assert (alone.speakers, warning_codes(alone)) == (["S01", "S02", "S03"], ["speakers_unlinked"])
    linked = await transcribe(bus, redis_server, answer, samples, with_speakers=True, **card)
    assert ([each.speaker for each in linked.passages], warning_codes(linked)) == (
        ["S01", "S02", "S01"],
        [],
    )


async def test_a_model_that_gives_no_times_gets_speakers_too(bus, redis_server):
    def answer(task):
        return reply(segment(" ".join(LINES[:4]), task.phrases[0][0], task.phrases[-1][1]))

    samples, _ = conversation("woman", "man", "woman", "man")
    result = await transcribe(
        bus, redis_server, answer, samples, SpeakerHints(), with_speakers=True
    )
    assert [each.speaker for each in result.passages] == list("ABAB")
    assert result.text == " ".join(LINES[:4])
