"""Chooses the fleet that a command uses: the running one, or a private one that it starts.

`serve` locks a file in the data folder for as long as it lives, and writes its address there once
it is ready. A file that nobody has locked is stale.
"""

import asyncio
import contextlib
import fcntl
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any

import httpx2
from pydantic import SecretStr

from voxfleet import print_status
from voxfleet.client import FleetClient, response_error
from voxfleet.supervisor.fleet import FleetPlan, make_plan, running_fleet
from voxfleet_shared.aliases import ALIASES, HIGH_QUALITY_TTS, STOCK_VOICES, find_model
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.config_loading import is_folder_source, model_name
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability, ModelCard
from voxfleet_shared.serving import listen, local_url, url_of

log = logging.getLogger(__name__)

Models = dict[str, ModelConfig]

_ADDRESS_FILE = "fleet.url"
_REFUSAL_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)
_PROBE_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError)
_PROBE_TIMEOUT_S = 10
_PRIVATE_JOB_SETTINGS = {"at_once": 4, "lease_s": 2}
"""An interrupt kills the gateway, so short leases let the next run resume its jobs quickly."""


@dataclass(frozen=True)
class FleetTarget:
    location: str | FleetPlan
    """The URL of a running fleet, or the plan of one to start."""
    model: str
    """The requested model's name in that fleet."""
    key: SecretStr | None

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[httpx2.AsyncClient]:
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(url := self.location, FleetPlan):
                listener = stack.enter_context(listen("127.0.0.1", 0))
                await stack.enter_async_context(running_fleet(url, listener))
                url = url_of(listener)
            yield await stack.enter_async_context(FleetClient(url, self.key))


def private_fleet(settings: Settings, models: Models, spares: Collection[str] = ()) -> FleetTarget:
    """A fleet for requests to the first of `models`.

    Only `spares` may load on demand. The rest start together, and show their downloads.
    A random key acts as `default`, and keeps this machine's other users from that data.
    """
    key = SecretStr(secrets.token_hex(16))
    first = next(iter(models))
    models = {name: it if name in spares else it.at_start() for name, it in models.items()}
    own = {"models": models, "aliases": {}, "defaults": {}, "replicas": {}, "redis_url": None}
    private = {"api_key": key, "keys": {}, "log_level": "warning"}
    plan = make_plan(settings.model_copy(update=own | private))
    return FleetTarget(plan, first, key)


def choose_fleet(
    url: str | None,
    settings: Settings,
    configured: bool,
    model: str,
    capability: Capability,
    private_dir: Path | None = None,
    languages: Sequence[str] = (),
    voice: str = "alloy",
) -> FleetTarget:
    """A private fleet keeps its jobs in `private_dir`, so that no other fleet resumes them."""
    if not url and is_starting(settings):
        print_status("Waiting for the fleet that is starting.")
    if found := asyncio.run(find_fleet(url, settings)):
        if configured:
            print_status(f"Using the fleet at {found[0]}, which has its own models.")
        return FleetTarget(found[0], model, settings.api_key)
    print_status("No fleet is running, so starting one.")
    jobs = settings.jobs.model_copy(update=_PRIVATE_JOB_SETTINGS if private_dir else {"at_once": 0})
    own = settings.model_copy(update={"data_dir": private_dir or settings.data_dir, "jobs": jobs})
    name, config = _resolve_model(model, settings, capability)
    models = {name: config}
    if capability is not Capability.SPEECH:
        models = _asr_models(name, config, settings, capability, languages)
        fallbacks = list(models)[1:]
        if capability is Capability.DIARIZATION:
            models |= _speaker_model(settings)
        return private_fleet(own, models, fallbacks)
    if model in ALIASES and model not in {*settings.models, *settings.aliases}:
        # Only the gateway can choose, since a model's voices may turn out to be refused.
        alias = "tts-1" if capability in settings.defaults else model
        if alias in HIGH_QUALITY_TTS or not _has_voice(name, config, settings, voice):
            models |= {each: settings.models[each] for each in _capable(settings, capability)}
        return replace(private_fleet(own, models), model=alias)
    return private_fleet(own, models)


def _resolve_model(
    name: str, settings: Settings, capability: Capability
) -> tuple[str, ModelConfig]:
    name = settings.aliases.get(name, name)
    if name not in settings.models and not is_folder_source(name):
        sources = {each: config.source[0] for each, config in settings.models.items()}
        name = find_model(name, sources) or name
    if name in ALIASES and name not in settings.models:
        name = _default_model(settings, capability) or ""
        if capability is Capability.DIARIZATION:  # With a speaker model, any ASR model can diarize.
            name = name or _default_model(settings, Capability.TRANSCRIPTION) or ""
        name = name or next(iter(settings.models))
    if name in settings.models:
        return name, settings.models[name]
    bundle = next((each.bundle for each in settings.models.values() if each.bundle), None)
    return model_name(name) or "model", ModelConfig(source=[name], bundle=bundle)


def _asr_models(
    name: str,
    config: ModelConfig,
    settings: Settings,
    capability: Capability,
    languages: Sequence[str],
) -> Models:
    """The model with its fallback, or else the one that a gateway would pass the request to."""
    from voxfleet_gateway.asr.languages import language_codes, without_auto
    from voxfleet_gateway.catalog import ServedModel

    if not (card := _fetch_card(name, config, settings)).needs_fallback:
        return {name: config}
    if capability is Capability.TRANSLATION:
        translator = settings.defaults.get(capability) or next(_capable(settings, capability), None)
        return {translator: settings.models[translator]} if translator else {name: config}
    # Only a family that translates has fallbacks, so no other model is downloaded to find one.
    for other in _capable(settings, Capability.TRANSLATION):
        if (its := _fetch_card(other, settings.models[other], settings)).can_be_fallback:
            served = ServedModel(name, card, fallback=ServedModel(other, its))
            codes = language_codes(without_auto(languages), served.languages, "language")
            main = {name: config} if served.for_languages(codes) is served else {}
            return main | {other: settings.models[other]}
    return {name: config}


def _fetch_card(name: str, config: ModelConfig, settings: Settings) -> ModelCard:
    """Download the model, unless this machine cannot run it."""
    from voxfleet_services.provisioning.preflight import fleet_stages, preflight
    from voxfleet_services.provisioning.sources import locate

    alone = settings.model_copy(update={"models": {name: config}})
    preflight(alone, fleet_stages(alone))
    return locate(config, settings.cache_dir).card


def _has_voice(name: str, config: ModelConfig, settings: Settings, voice: str) -> bool:
    """Whether the model alone can serve that name."""
    card, entry = _fetch_card(name, config, settings), settings.voices.get(voice, voice)
    own = set(STOCK_VOICES).union(*card.voices.values())
    return not card.lacks_voices and own >= (
        {entry} if isinstance(entry, str) else {*entry.values()}
    )


def _capable(settings: Settings, capability: Capability) -> Iterator[str]:
    from voxfleet_services.provisioning.sources import identify_family

    for name, config in settings.models.items():
        if capability in identify_family(config, settings.cache_dir).capabilities:
            yield name


def _default_model(settings: Settings, capability: Capability) -> str | None:
    from voxfleet_services.registry import may_support

    capable = (name for name, config in settings.models.items() if may_support(config, capability))
    return settings.defaults.get(capability) or next(capable, None)


def _speaker_model(settings: Settings) -> Models:
    from voxfleet_services.provisioning.sources import locate
    from voxfleet_services.registry import may_support

    needed = Capability.SPEAKER_EMBEDDING
    for name in filter(None, [settings.defaults.get(needed), *settings.models]):
        config = settings.models[name]
        family = may_support(config, needed) and locate(config, settings.cache_dir, roles=()).family
        if family and needed in family.capabilities:
            return {name: config}
    return {}


@contextlib.contextmanager
def advertising(settings: Settings) -> Iterator[Callable[[str], None]]:
    """Yield a function that publishes the address, unless another fleet holds the lock."""
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        file = (settings.data_dir / _ADDRESS_FILE).open("ab", buffering=0)
    except OSError as error:
        raise SetupError(f"cannot write to {settings.data_dir}: {error.strerror}") from None
    with file:
        if has_lock := _try_lock(file, fcntl.LOCK_EX):
            file.truncate(0)
        yield lambda url: _publish(file, url) if has_lock else None


def is_starting(settings: Settings) -> bool:
    return _read_address(settings) == ""  # Locked, but with no address yet.


async def find_fleet(url: str | None, settings: Settings) -> tuple[str, dict[str, Any]] | None:
    """Return the fleet's address and description, waiting for one that is still starting."""
    if url:
        url = url if "://" in url else f"http://{url}"
        url = url.rstrip("/").removesuffix("/v1")
        if not (fleet := await _describe(url, settings.api_key)):
            raise SetupError(f"no fleet answers at {url}")
        return url, fleet
    while is_starting(settings):  # noqa: ASYNC110 - a file has no event to wait on
        await asyncio.sleep(0.2)
    candidate = _read_address(settings) or await _probe_configured_port(settings)
    fleet = await _describe(candidate, settings.api_key) if candidate else None
    return (candidate, fleet) if candidate and fleet else None


async def require_fleet(url: str | None, settings: Settings) -> tuple[str, dict[str, Any]]:
    if not (found := await find_fleet(url, settings)):
        raise SetupError("no fleet is running here; start one with 'voxfleet serve', or give --url")
    return found


def _read_address(settings: Settings) -> str | None:
    with contextlib.suppress(OSError), (settings.data_dir / _ADDRESS_FILE).open() as file:
        if not _try_lock(file, fcntl.LOCK_SH):
            return file.read().strip()
    return None


def _publish(file: IO[bytes], url: str) -> None:
    try:
        file.write(f"{url}\n".encode())
    except OSError as error:  # On a full disk, the fleet must still hand over its jobs' results.
        fcntl.flock(file, fcntl.LOCK_UN)  # Otherwise it would seem to be starting for ever.
        log.warning("cannot write %s, so commands may need --url: %s", file.name, error.strerror)


def _try_lock(file: IO[Any], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _probe_configured_port(settings: Settings) -> str | None:
    """Any server may have that port, so it must identify as a fleet before it is sent a key."""
    if not settings.port:
        return None
    url = local_url(settings.host, settings.port)
    with contextlib.suppress(*_PROBE_ERRORS):
        async with FleetClient(url) as client, asyncio.timeout(_PROBE_TIMEOUT_S):
            match (await client.get("/openapi.json")).json():
                case {"info": {"title": "voxfleet"}}:
                    return url
    return None


async def _describe(url: str, key: SecretStr | None) -> dict[str, Any] | None:
    with contextlib.suppress(*_PROBE_ERRORS):
        async with FleetClient(url, key) as client:
            response = await client.get("/v1/fleet", timeout=_PROBE_TIMEOUT_S)
        if response.status_code in _REFUSAL_STATUSES:
            raise response_error(response)
        if isinstance(body := response.json(), dict) and "workers" in body:
            return body
    return None
