import asyncio
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tests.support.stubs import CONFIG, STAGE, running_worker, until, worker_loop
from voxfleet_services.checkpoint import hub
from voxfleet_services.families.piper.library import VoiceLibrary
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.roles.handler import WorkerContext
from voxfleet_services.roles.vocoder import Vocoder
from voxfleet_services.runtime import Runtime
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.errors import InvalidRequestError, ModelLostError, UnavailableError
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.speech import AudioChunk, SynthesisTask

DEFAULT, MAN = "en_US-ljspeech-medium", "en_US-john-medium"


@pytest.fixture(scope="module")
def piper():
    return locate(ModelConfig(source=["rhasspy/piper-voices"]), Settings().cache_dir)


def test_only_the_voices_in_use_are_downloaded_and_a_stock_name_survives_an_outage(
    piper, monkeypatch
):
    piper.family.prepare(piper.checkpoint)
    asked = []

    def unreachable(source, snapshot, name):
        asked.append(Path(name).name)
        raise hub.UnreachableError("no network")

    monkeypatch.setattr(hub, "add_file", unreachable)
    vocoder = piper.family.load_vocoder(piper.checkpoint, Runtime())
    assert not asked
    assert vocoder.fetch("de_DE-mls-medium", or_default=True) == DEFAULT
    assert asked == ["de_DE-mls-medium.onnx.json"]
    with pytest.raises(
        UnavailableError, match="Cannot get the voice 'de_DE-mls-medium': no network"
    ):
        vocoder.fetch("de_DE-mls-medium", or_default=False)
    with pytest.raises(InvalidRequestError, match="unknown voice"):
        vocoder.fetch(f"../{DEFAULT}", or_default=True)


async def test_a_substitute_is_named_until_the_hub_is_back(piper, monkeypatch):
    piper.family.fetch_voice(piper.checkpoint, MAN)
    vocoder = Vocoder(
        piper.family.load_vocoder(piper.checkpoint, Runtime()),
        WorkerContext(None, Runtime(), None, None),
    )
    back, attempts, fetch = threading.Event(), [], VoiceLibrary.fetch

    def through_an_outage(library, name):
        """The first attempt fails, and the next gets no answer until the hub is back."""
        if name == MAN and not back.is_set():
            attempts.append(name)
            if len(attempts) == 1 or not back.wait(60):
                raise hub.UnreachableError("no network")
        return fetch(library, name)

    async def substitute():
        chunk = SynthesisTask(text="Hi.", voice=MAN, or_default=True).model_dump_json().encode()
        [audio] = await vocoder.run([Claim("key", "attempt", chunk, lapses=0)])
        return audio.substitute

    monkeypatch.setattr(VoiceLibrary, "fetch", through_an_outage)
    assert [await substitute() for _ in range(3)] == [DEFAULT] * 3
    await until(lambda: len(attempts) == 2)
    back.set()
    async with asyncio.timeout(60):
        while await substitute():
            pass


def test_a_voice_that_another_program_cached_is_not_taken_for_the_whole_repository(piper, tmp_path):
    piper.family.prepare(piper.checkpoint)
    (tmp_path / "en").mkdir()
    for path in piper.checkpoint.folder.rglob(f"{DEFAULT}.onnx*"):
        (tmp_path / "en" / path.name).symlink_to(path)
    assert not piper.family.is_complete(replace(piper.checkpoint, folder=tmp_path), Role.VOCODER)


def test_a_folder_of_voices_serves_every_stock_name(piper, tmp_path):
    piper.family.prepare(piper.checkpoint)
    for path in piper.checkpoint.folder.rglob(f"{DEFAULT}.onnx*"):
        shutil.copy(path, tmp_path / path.name.replace(DEFAULT, "my voice"))
    model = locate(ModelConfig(source=[str(tmp_path)]), tmp_path)
    assert model.card.voices == {"en": ("my voice",)}
    assert set(model.card.stock_voices["en"].values()) == {"my voice"}
    vocoder = model.family.load_vocoder(model.checkpoint, Runtime())
    [audio] = vocoder.synthesise(SynthesisTask(text="Hi.", voice="my voice"))
    assert audio.samples.any()


async def test_a_download_holds_up_no_other_voice(bus):
    arrived, fetches = threading.Event(), []

    class Slow:
        variant = ""

        def fetch(self, voice, or_default):
            if voice == "new":
                fetches.append(arrived.wait(120))
            return voice

        def synthesise(self, task):
            yield AudioChunk(pcm=task.voice.encode(), rate=1)

    dispatcher = Dispatcher(bus, WorkerRegistry(bus, CONFIG), worker_wait_s=60)

    def say(voice):
        chunk = SynthesisTask(text="Hi", voice=voice)
        return asyncio.create_task(
            dispatcher.run(STAGE, chunk, TypeAdapter(AudioChunk), Priority.REQUEST)
        )

    vocoder = Vocoder(Slow(), WorkerContext(None, Runtime(), None, None))
    async with background_tasks(dispatcher.read_replies()), running_worker(bus, vocoder):
        waiting = [say("new") for _ in range(3)]
        await until(lambda: vocoder.concurrency == 5)
        assert (await say("old")).pcm == b"old"
        arrived.set()
        assert [each.pcm for each in await asyncio.gather(*waiting)] == [b"new"] * 3
    assert fetches == [True]


async def test_a_hung_chunk_is_found_while_other_chunks_are_spoken(bus):
    release, runtime = threading.Event(), Runtime()

    class Hanging:
        variant = ""

        def fetch(self, voice, or_default):
            return voice

        def synthesise(self, task):
            if task.text == "Stuck":
                release.wait()
            yield AudioChunk(pcm=b"", rate=1)

    dispatcher = Dispatcher(bus, WorkerRegistry(bus, CONFIG), worker_wait_s=60)

    async def keep_saying(text):
        while True:
            chunk = SynthesisTask(text=text, voice="any")
            await dispatcher.run(STAGE, chunk, TypeAdapter(AudioChunk), Priority.REQUEST)

    vocoder = Vocoder(Hanging(), WorkerContext(None, runtime, None, None))
    config = CONFIG.model_copy(update={"task_deadline_s": 1})
    loop = worker_loop(bus, vocoder, config=config, heartbeat=runtime.heartbeat)
    try:
        async with background_tasks(
            dispatcher.read_replies(), *map(keep_saying, ["Stuck", "Fine"])
        ):
            with pytest.raises(ModelLostError, match="hung"):
                await asyncio.wait_for(loop.run(asyncio.Event()), 30)
    finally:
        release.set()
