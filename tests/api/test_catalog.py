import asyncio

import pytest

from tests.support.stubs import ROLES, until, worker_status
from voxfleet_gateway.catalog import Catalog
from voxfleet_services.registry import family_named
from voxfleet_shared.aliases import find_model
from voxfleet_shared.bus.registry import WorkerRegistry, announce, announce_loader
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import (
    InvalidRequestError,
    SetupError,
    UnavailableError,
    UnknownModelError,
)
from voxfleet_shared.messages import AsrArchitecture, Capability, LoaderStatus, Role

TRANSCRIPTION, TRANSLATION = Capability.TRANSCRIPTION, Capability.TRANSLATION


def make_catalog(bus, lease_s=30, restart_grace_s=30, **settings):
    models = {name: {"source": name} for name in ("model", "other")}
    timing = {"lease_s": lease_s, "restart_grace_s": restart_grace_s}
    settings = Settings(models=models, bus=timing, **settings)
    return Catalog(settings, WorkerRegistry(bus, settings.bus))


async def announce_workers(bus, model="model", roles=ROLES, **fields):
    for role in roles:
        await announce(bus, worker_status(role, role=role, model=model, **fields), lease_s=30)


async def test_an_alias_means_the_first_capable_model_unless_configured(bus):
    await announce_workers(bus, "model")
    await announce_workers(bus, "other", capabilities=tuple(Capability))
    catalog = make_catalog(bus)
    assert (await catalog.resolve("gpt-transcribe", TRANSCRIPTION)).name == "model"
    assert (await catalog.resolve("whisper-1", TRANSLATION)).name == "other"
    assert (await catalog.resolve("owner/other", TRANSCRIPTION)).name == "other"
    configured = make_catalog(bus, defaults={TRANSCRIPTION: "other"})
    assert (await configured.resolve("whisper-1", TRANSCRIPTION)).name == "other"
    with pytest.raises(InvalidRequestError, match="'model' cannot do translation"):
        await catalog.resolve("model", TRANSLATION)


async def test_a_default_skips_an_unannounced_model_but_stays_through_an_outage(bus):
    catalog = make_catalog(bus)
    await announce_workers(bus, "other")
    assert (await catalog.resolve("whisper-1", TRANSCRIPTION)).name == "other"
    await announce_workers(bus, "model")
    await catalog.resolve("model", TRANSCRIPTION)
    assert (await catalog.resolve("whisper-1", TRANSCRIPTION)).name == "model"
    await announce_workers(bus, "model", state="stopped")
    await catalog._registry.refresh()
    with pytest.raises(UnavailableError, match="'model'"):
        await catalog.resolve("whisper-1", TRANSCRIPTION)


async def test_a_model_whose_workers_have_left_is_unavailable_and_not_unknown(bus):
    catalog = make_catalog(bus)
    await announce_workers(bus, "brought")
    await catalog.resolve("brought", TRANSCRIPTION)
    await announce_workers(bus, "brought", state="stopped")
    await catalog._registry.refresh()
    for name in ("brought", "owner/brought"):
        with pytest.raises(UnavailableError, match="'brought'"):
            await catalog.resolve(name, TRANSCRIPTION)
    assert [model.name for model in catalog.offline_models()] == ["brought"]


async def test_a_model_needs_every_role(bus):
    catalog = make_catalog(bus)
    with pytest.raises(UnavailableError, match="No worker is serving the model 'model'"):
        await catalog.resolve("model", TRANSCRIPTION)
    await announce_workers(bus, roles=[Role.ENCODER])
    with pytest.raises(UnavailableError, match="No decoder"):
        await catalog.resolve("model", TRANSCRIPTION)
    assert catalog.missing_stages() == ["model decoder", "other"]


async def test_a_request_waits_for_a_worker_that_is_loading(bus):
    await announce_workers(bus, state="loading", card=None)
    waiting = asyncio.create_task(make_catalog(bus).resolve("model", TRANSCRIPTION))
    await asyncio.sleep(0.3)
    assert not waiting.done()
    await announce_workers(bus)
    assert (await waiting).name == "model"


async def test_a_silent_worker_is_expected_back_only_for_a_while(bus):
    await announce_workers(bus)
    await asyncio.sleep(0.5)
    assert await make_catalog(bus, lease_s=0.3).resolve("model", TRANSCRIPTION)
    with pytest.raises(UnavailableError):
        await make_catalog(bus, lease_s=0.3, restart_grace_s=0.1).resolve("model", TRANSCRIPTION)


async def miss_heartbeats(bus, catalog, *workers, **fields):
    """The workers announce that they are loading, and send no further heartbeat."""
    for worker in workers:
        await announce(bus, worker_status(worker, state="loading", **fields), lease_s=30)
    await catalog._registry.refresh()
    await until(lambda: not catalog._registry.alive())
    await catalog._registry.refresh()


@pytest.mark.parametrize("fields", [{}, {"card": None}], ids=["in loading", "in downloading"])
async def test_a_worker_that_keeps_failing_to_start_is_not_waited_for(bus, fields):
    catalog = make_catalog(bus, lease_s=0.3)
    await announce(bus, worker_status("encoder", role=Role.ENCODER, **fields), lease_s=30)
    for worker in ("first", "second"):
        await miss_heartbeats(bus, catalog, worker, **fields)
        assert worker in [each.worker for each in catalog._registry.expected()]
    await miss_heartbeats(bus, catalog, "third", **fields)

    await announce(bus, worker_status("fourth", state="loading", **fields), lease_s=30)
    with pytest.raises(UnavailableError, match="decoder of the model 'model' keeps failing"):
        await asyncio.wait_for(catalog.resolve("model", TRANSCRIPTION), 30)

    await announce(bus, worker_status("fourth"), lease_s=30)
    await miss_heartbeats(bus, catalog, "fifth")
    assert await catalog.resolve("model", TRANSCRIPTION)


async def test_replicas_that_miss_heartbeats_together_are_one_failed_start(bus):
    catalog = make_catalog(bus, lease_s=0.3)
    await announce(bus, worker_status("encoder", role=Role.ENCODER), lease_s=30)
    await miss_heartbeats(bus, catalog, "first", "second", "third")
    assert await catalog.resolve("model", TRANSCRIPTION)


async def test_a_model_that_never_starts_does_not_take_the_default(bus):
    catalog = make_catalog(bus, lease_s=0.3)
    for worker in ("first", "second", "third"):
        await miss_heartbeats(bus, catalog, worker, card=None)
    await announce_workers(bus, "other")
    assert (await asyncio.wait_for(catalog.resolve("whisper-1", TRANSCRIPTION), 30)).name == "other"


async def test_workers_are_remembered_when_redis_forgets_them(bus, redis_server):
    await announce_workers(bus)
    registry = WorkerRegistry(bus, Settings().bus)
    await registry.refresh()
    redis_server.client.flushall()
    await registry.refresh()
    assert len(registry.expected()) == 2


async def test_a_replica_with_other_weights_is_refused_until_the_first_leaves(bus):
    await announce(bus, worker_status("old", weights="aaa"), lease_s=30)
    await announce(bus, worker_status("twin", weights="aaa", state="stopped"), lease_s=30)
    with pytest.raises(SetupError, match="different weights, by old"):
        await announce(bus, worker_status("new", weights="bbb"), lease_s=30)
    await announce(bus, worker_status("old", weights="aaa", state="stopped"), lease_s=30)
    await announce(bus, worker_status("new", weights="bbb"), lease_s=30)


async def test_a_separate_decoder_is_compared_among_those_who_have_it(bus):
    await announce(bus, worker_status("encoder"), lease_s=30)
    await announce(bus, worker_status("first", decoder_weights="ccc"), lease_s=30)
    with pytest.raises(SetupError, match="different weights, by first"):
        await announce(bus, worker_status("second", decoder_weights="ddd"), lease_s=30)


async def test_a_speaker_model_lets_any_model_diarize_but_is_second_to_one_that_can(bus):
    diarization = Capability.DIARIZATION
    await announce_workers(bus, "model")
    await announce_workers(bus, "other", capabilities=(Capability.CHAT,))
    catalog = make_catalog(bus)
    with pytest.raises(InvalidRequestError, match="A speaker model would let it"):
        await catalog.resolve("whisper-1", diarization)
    await announce_workers(bus, "voices", capabilities=(Capability.SPEAKER_EMBEDDING,))
    assert (await make_catalog(bus).resolve("whisper-1", diarization)).name == "model"
    await announce_workers(bus, "own", capabilities=(TRANSCRIPTION, diarization))
    catalog = make_catalog(bus)
    assert (await catalog.resolve("whisper-1", diarization)).name == "own"
    assert (await catalog.speaker_model(is_needed=False)).name == "voices"


async def announce_transducer(bus):
    own = {"asr": AsrArchitecture.TRANSDUCER, "needs_fallback": True, "languages": ("en",)}
    card = worker_status().card.model_copy(update=own)
    await announce_workers(bus, card=card)


async def test_a_transducer_hands_on_translation_and_the_languages_that_it_lacks(bus):
    await announce_transducer(bus)
    resolving = asyncio.create_task((catalog := make_catalog(bus)).resolve("model", TRANSCRIPTION))
    await until(lambda: catalog.card("model"))
    await announce_workers(bus, "other", capabilities=tuple(Capability))  # A moment later.
    model = await resolving
    assert model.languages == ("en", "de")
    given = [(), ("en",), ("en", "de"), ("de",)]
    assert [model.for_languages(each).name for each in given] == ["model"] * 3 + ["other"]
    assert (await catalog.resolve("model", TRANSLATION)).name == "other"


async def test_a_fallback_is_served_until_a_stage_has_no_worker(bus):
    await announce_transducer(bus)
    await announce_workers(bus, "other", capabilities=tuple(Capability), state="loading")
    model = await (catalog := make_catalog(bus)).resolve("model", TRANSCRIPTION)
    assert catalog.is_served(model.fallback)
    await announce_workers(bus, "other", roles=[Role.DECODER], state="stopped")
    await catalog._registry.refresh()
    assert not catalog.is_served(model.fallback)


async def test_a_transducer_serves_alone_if_no_fallback_comes(bus):
    await announce_transducer(bus)
    model = await make_catalog(bus, restart_grace_s=0.1).resolve("model", TRANSCRIPTION)
    assert model.fallback is None
    assert model.languages == ("en",)


async def test_a_translation_is_handed_on_without_downloading_the_transducer(bus, tmp_path):
    card = family_named("parakeet").provisional_card("owner/model", tmp_path)
    status = LoaderStatus(loader="cold", model="model", roles=card.roles, model_card=card)
    await announce_loader(bus, status, lease_s=30)
    await announce_workers(bus, "other", capabilities=(TRANSCRIPTION, TRANSLATION))
    assert (await make_catalog(bus).resolve("model", TRANSLATION)).name == "other"


async def test_a_configured_alias_names_a_model_and_overrides_openais(bus):
    await announce_workers(bus, "model")
    await announce_workers(bus, "other")
    catalog = make_catalog(bus, aliases={"acme/dictation:1": "other", "whisper-1": "other"})
    for name in ("acme/dictation:1", "whisper-1"):
        assert (await catalog.resolve(name, TRANSCRIPTION)).name == "other"
    assert (await catalog.resolve("gpt-transcribe", TRANSCRIPTION)).name == "model"
    with pytest.raises(UnknownModelError) as caught:
        catalog.name_of("absent", TRANSCRIPTION)
    assert caught.value.message.count(" whisper-1,") == 1


@pytest.mark.parametrize(
    ("aliases", "problem"),
    [({"a": "absent"}, "aliases.a: unknown model 'absent'"), ({"other": "model"}, "already has")],
)
def test_an_alias_must_be_a_new_name_for_a_model(aliases, problem):
    with pytest.raises(ValueError, match=problem):
        make_catalog(None, aliases=aliases)


SOURCES = {
    "a": "openai/whisper-small@" + "c" * 40,
    "b": "openai/whisper-large-v3-turbo",
    "c": "distil-whisper/distil-large-v3",
    "d": "onnx-community/Kokoro-82M-v1.0-ONNX",
    "e": "someone/whisper-medium",
    "whisper-large-v2": "someone/whisper-large-v2",
    "whisper-base": "/models/base",
    "whisper-tiny": "openai/whisper-tiny.en",
}


@pytest.mark.parametrize(
    ("requested", "meant"),
    [
        ("small", "a"),
        ("whisper-small", "a"),
        ("openai/whisper-small", "a"),
        ("Systran/faster-whisper-small", "a"),
        ("turbo", "b"),
        ("deepdml/faster-whisper-large-v3-turbo-ct2", "b"),
        ("Systran/faster-distil-whisper-large-v3", "c"),
        ("kokoro", "d"),
        ("speaches-ai/Kokoro-82M-v1.0-ONNX-fp16", "d"),
        ("someone/whisper-medium", "e"),
        ("base", "whisper-base"),
        ("tiny.en", "whisper-tiny"),
        ("tiny", None),
        ("small.en", None),
        ("large-v3", None),
        ("medium", None),
        ("someone/whisper-small", None),
        ("openai/whisper-large-v2", None),
        ("openai/whisper-small@" + "c" * 40, "a"),
        ("openai/whisper-small@v1.0", None),
    ],
)
def test_another_servers_name_means_only_that_very_model(requested, meant):
    assert find_model(requested, SOURCES) == meant
