"""The settings of a fleet. `config_loading` gathers them from files, variables and flags."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import NoDecode

from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability, Role
from voxfleet_shared.outbound import canonical_host, check_webhook_secret
from voxfleet_shared.validation import OneOrMore

MB = 1 << 20
"""The unit of every setting that ends in `_mb`."""
DEFAULT_KEY = "default"
"""The name of `api_key`, which owns whatever was stored while there were no keys."""


def _pattern(pattern: str, description: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"should be {description}, not {value!r}")
        return value

    return AfterValidator(check)


def _parse_list(value: Any) -> Any:
    """A variable holds JSON, or values with commas between them."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else value.replace(",", " ").split()


def _parse_key(value: Any) -> SecretStr:
    """Validate an API key. No error may quote the value."""
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    if not isinstance(text, str):
        raise ValueError("should be text; put it in quotes")
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("should be ASCII letters, digits or punctuation, with no spaces")
    if re.fullmatch(r"\$(\{.*\}|[A-Z_]+)", text.strip()):
        raise ValueError("variables are not expanded here; set a VOXFLEET_* variable instead")
    return SecretStr(text.strip())


def _parse_key_list(value: Any) -> Any:
    """A variable holds one key as it is written, or a list in JSON."""
    if isinstance(value, str) and value.startswith('["'):
        return json.loads(value)
    return value if isinstance(value, list) else [value]


def _parse_named_keys(value: Any) -> Any:
    """Accept `name: KEY` as shorthand for `name: {key: KEY}`."""
    if not isinstance(value, dict):
        raise ValueError("should give each key under a name, as in {app: {key: ...}}")
    sections = (dict, KeyConfig)
    return {name: it if isinstance(it, sections) else {"key": it} for name, it in value.items()}


def _parse_ports(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", str(value))
    if not found:
        raise ValueError("should be a range such as 40000-40099")
    return found[1], found[2] or found[1]


ApiKey = Annotated[SecretStr, BeforeValidator(_parse_key)]
Device = Annotated[str, _pattern(r"cpu|cuda|cuda:\d+", "cpu, cuda or cuda:N")]
Dtype = Literal["auto", "int8", "bfloat16", "float16", "float32"]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
HostName = Annotated[
    str,
    AfterValidator(str.lower),
    _pattern(r"\*|(\*\.)?[\w.-]*\w", "* or a name with no port, such as *.example.com"),
]
KeyName = Annotated[str, _pattern(r"[a-z0-9][a-z0-9_-]{0,63}", "a name of a-z, 0-9, _ and -")]
Lexicon = dict[
    Annotated[str, Field(max_length=200), _pattern(r"(?s)\s*\S.*", "a word or a phrase")],
    Annotated[str, Field(max_length=200)],
]
Loading = Literal["at-start", "on-demand"]
ModelAlias = Annotated[str, _pattern(r"\w[\w.:/-]*", "a name of letters, digits and . : / _ -")]
ModelName = Annotated[str, _pattern(r"\w[\w./-]*", "a name of letters, digits and . / _ -")]
Origin = Annotated[
    str,
    AfterValidator(lambda origin: origin.lower().removesuffix("/")),
    _pattern(r"\*|[a-z][\w+.-]*://[^/\s*,]+", "* or an origin such as https://example.com"),
]
OutboundHost = Annotated[str, AfterValidator(canonical_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]
Sources = Annotated[OneOrMore[Annotated[str, Field(min_length=1)]], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Placement(Section):
    """Where and how a role runs. Whatever is unset is inherited."""

    device: Device | None = None
    dtype: Dtype | None = None
    replicas: NonNegativeInt | None = None
    threads: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    memory_gb: PositiveFloat | None = None
    """What one replica takes of each GPU that it uses, in GiB, besides its CUDA context."""


class EngineConfig(Section):
    """How a language model is run."""

    engine: Literal["vllm", "transformers"] | None = None
    decoder_source: Annotated[str, Field(min_length=1)] | None = None
    """A language model to use in place of the checkpoint's own."""
    context: Annotated[int, Field(ge=16)] | None = None
    """The context length: the maximum tokens in a prompt and its reply."""
    cache_gb: PositiveFloat | None = None
    """The size of the KV cache, in GiB."""
    tensor_parallel: PositiveInt | None = None
    quantization: str | None = None
    vllm_args: dict[str, Any] | None = None


class RemoteConfig(Section):
    """How a chat model on another OpenAI-compatible server is called."""

    remote_model: Annotated[str, Field(min_length=1)] | None = None
    """Its name on that server."""
    api_key: ApiKey | None = None
    timeout_s: Seconds | None = None
    """How long that server may send nothing."""
    speculative: bool | None = None
    """Calls start a reply in each pause, which is faster, but pays for replies that go unused."""
    extra_body: dict[str, Any] | None = None
    """Fields to add to each request."""


class ModelConfig(Placement, EngineConfig, RemoteConfig):
    source: Sources
    bundle: Folder | None = None
    """A folder written by `pull --to`, used instead of the Hugging Face Hub."""
    family: str | None = None
    optional: bool | None = None
    """The fleet starts even if the model cannot be had."""
    load: Loading = "at-start"
    idle_s: Seconds = 600.0
    """How long an on-demand model stays loaded after its last use."""
    generation: NonNegativeInt = 0
    """Each has its own queues, so a model's old and new workers can run side by side."""
    segmentation_source: Annotated[str, Field(min_length=1)] | None = None
    """For a speaker model: pyannote's segmentation-3.0, in ONNX."""
    fast_path: bool | None = None
    cuda_graphs: bool | None = None
    roles: dict[Role, Placement] = {}

    @property
    def on_demand(self) -> bool:
        return self.load == "on-demand"

    def at_start(self) -> Self:
        return self.model_copy(update={"load": "at-start"})

    def placement(self, role: Role) -> Placement:
        inherited = self.model_dump(include=set(Placement.model_fields))
        own = self.roles.get(role, Placement()).model_dump(exclude_none=True)
        return Placement(**inherited | own)


class BusConfig(Section):
    lease_s: Annotated[float, Field(ge=0.3)] = 3.0
    """How long a worker keeps its tasks after its last lease renewal."""
    task_deadline_s: PositiveFloat = 300.0
    """A worker whose batch runs this long is hung, and exits."""
    restart_grace_s: PositiveFloat = 20.0
    """How long new requests are still accepted after a model's last worker heartbeat."""
    worker_wait_s: PositiveFloat = 120.0
    """How long an accepted request waits for a worker, or for Redis, to come back."""
    pinned_mb: PositiveInt = 256
    """Per gateway: the budget for tensors that have yet to be read."""
    cache_mb: NonNegativeInt = 256
    """Per fleet: the size of the cache of tensors, for when the same audio comes again."""


class JobsConfig(Section):
    at_once: NonNegativeInt = 4
    """How many jobs a gateway runs together. With 0 it leaves them to other gateways."""
    lease_s: Annotated[float, Field(ge=1, le=1e9)] = 10.0
    """How long a gateway keeps its jobs after its last lease renewal."""
    retention_s: Seconds = 7 * 24 * 3600.0
    """How long a job is kept after its result was last fetched, or after it ended without one."""
    min_free_mb: NonNegativeInt = 128
    """The disk space that requests must leave free, so that running jobs can finish."""


class IceServer(Section):
    url: str
    username: str | None = None
    credential: SecretStr | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        """No error may quote the URL, in case it holds a password."""
        host = r"[\w.-]+(:([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?"
        forms = rf"stun:{host}|turn:{host}(\?transport=(udp|tcp))?|turns:{host}(\?transport=tcp)?"
        if not re.fullmatch(forms, self.url):
            raise ValueError("the url should be stun:, turn: or turns:, and then HOST or HOST:PORT")
        if self.url.startswith("turn") and not (self.username and self.credential):
            raise ValueError("a TURN server needs a username and a credential")
        return self


class WebRtcConfig(Section):
    ports: Annotated[tuple[Port, Port] | None, NoDecode, BeforeValidator(_parse_ports)] = None
    """The first and last UDP port for media. Each call takes one. By default the system picks."""
    advertised_addresses: Annotated[
        list[IPvAnyAddress], NoDecode, BeforeValidator(_parse_list), Field(max_length=16)
    ] = []
    """Where clients send media, if NAT or Docker makes that differ from `host`."""
    ice_servers: list[IceServer] = []
    connect_timeout_s: Seconds = 30.0
    """How long a client has to connect, once its offer is answered."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ports and self.ports[0] > self.ports[1]:
            raise ValueError("ports should give the lower port first")
        kinds = [server.url[:4] for server in self.ice_servers]
        if len(set(kinds)) < len(kinds):
            raise ValueError("ice_servers may hold one STUN server and one TURN server")
        return self


class KeyConfig(Section):
    """An API key, and the limits that override the fleet's for it."""

    key: Annotated[list[ApiKey], NoDecode, Field(min_length=1), BeforeValidator(_parse_key_list)]
    """Several keys are valid at once during a rotation."""
    max_requests: NonNegativeInt | None = None
    requests_per_minute: PositiveInt | None = None
    max_sessions: NonNegativeInt | None = None
    max_jobs: NonNegativeInt | None = None
    max_storage_mb: NonNegativeInt | None = None
    max_voices: NonNegativeInt | None = None
    max_upload_mb: PositiveInt | None = None
    max_audio_s: Seconds | None = None


class Settings(Section):
    models: dict[ModelName, ModelConfig] = {}
    aliases: dict[ModelAlias, str] = {}
    """Further names for models."""
    defaults: dict[Capability, str] = {}
    replicas: dict[Role, NonNegativeInt] = {}
    voices: dict[str, str | dict[str, str]] = {}
    """Voice aliases. Each maps to one voice, or to one voice per language."""
    lexicon: Lexicon = {}
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    wyoming_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """The Wyoming protocol has no authentication, so it is off unless this is set."""
    wyoming_key: KeyName | None = None
    """The name of the API key whose data and limits Wyoming's clients get."""
    redis_url: SecretStr | None = None
    redis_in_memory: bool = False
    """Redis never saves to disk. Redaction needs this if Redis withholds its configuration."""
    data_dir: Folder = Field(default_factory=lambda: platformdirs.user_data_path("voxfleet"))
    cache_dir: Folder = Field(default_factory=lambda: platformdirs.user_cache_path("voxfleet"))
    embedding_ttl_s: Seconds = 3600.0
    """How long an embedding's id, and the audio behind it, is kept."""
    max_upload_mb: PositiveInt = 2048
    max_json_mb: PositiveInt = 256
    """For a body that is not multipart, and so is held in memory."""
    max_fields_mb: PositiveInt = 64
    """For a multipart body's text fields together, which are held in memory too."""
    max_audio_s: Seconds = 8 * 3600.0
    max_requests: NonNegativeInt = 128
    """Concurrent requests per gateway. This bounds the queues: each queues only a few tasks."""
    requests_per_minute: PositiveInt = 12_000
    """Per caller and gateway."""
    max_jobs: NonNegativeInt = 1000
    """Unfinished jobs, per key."""
    max_storage_mb: NonNegativeInt = 20_480
    """Of `data_dir`, per key."""
    max_voices: NonNegativeInt = 1000
    """Custom voices, and as many consents, per key."""
    stall_timeout_s: Seconds = 600.0
    """How long a client may neither send its request nor read its reply."""
    drain_s: Seconds = 30.0
    """How long a stopping process may spend on the work that it has accepted."""
    max_sessions: NonNegativeInt = 64
    """Realtime sockets and WebRTC calls together, per gateway."""
    allowed_origins: Annotated[list[Origin], NoDecode, BeforeValidator(_parse_list)] = []
    """The origins whose web pages may call the gateway, besides its own."""
    allowed_hosts: Annotated[list[HostName], NoDecode, BeforeValidator(_parse_list)] = []
    """The public host names that the gateway accepts in the Host header."""
    outbound_hosts: Annotated[list[OutboundHost], NoDecode, BeforeValidator(_parse_list)] = []
    """The hosts that a job's `url` and `callback_url` may name."""
    url_timeout_s: Seconds = 600.0
    """How long fetching a recording's `url` may take."""
    webhook_secret: Annotated[ApiKey, AfterValidator(check_webhook_secret)] | None = None
    api_key: ApiKey | None = None
    keys: Annotated[dict[KeyName, KeyConfig], BeforeValidator(_parse_named_keys)] = {}
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    bus: BusConfig = BusConfig()
    jobs: JobsConfig = JobsConfig()
    webrtc: WebRtcConfig = WebRtcConfig()

    @model_validator(mode="after")
    def _check_model_names(self) -> Self:
        named = {f"defaults.{capability}": name for capability, name in self.defaults.items()}
        named |= {f"aliases.{alias}": name for alias, name in self.aliases.items()}
        for setting, name in named.items():
            if name not in self.models:
                raise ValueError(
                    f"{setting}: unknown model '{name}'; valid models: {', '.join(self.models)}"
                )
        if taken := self.aliases.keys() & self.models:
            raise ValueError(f"aliases.{min(taken)}: a model already has that name")
        return self

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        owners: dict[SecretStr, str] = {}
        for name, config in self.keys.items():
            for key in config.key:
                if owners.setdefault(key, name) != name:
                    raise ValueError(f"keys: '{owners[key]}' and '{name}' have the same key")
            for limit in ("max_requests", "max_sessions"):
                if (getattr(config, limit) or 0) > (most := getattr(self, limit)):
                    raise ValueError(f"keys.{name}.{limit} is above the gateway's {limit}, {most}")
        return self

    def key_names(self) -> dict[SecretStr, str]:
        """Map each key to its name. Clients also send `api_key`, so it may be a named key."""
        named = {key: name for name, config in self.keys.items() for key in config.key}
        return ({self.api_key: DEFAULT_KEY} if self.api_key else {}) | named

    def wyoming_key_name(self) -> str:
        """Only a gateway checks it, since workers and clients may be given other keys, or none."""
        names = sorted(set(self.key_names().values()))
        if names and not self.wyoming_key:
            raise SetupError(
                "Wyoming has no authentication, so with API keys wyoming_port needs wyoming_key: "
                f"the name of the key that its clients act as ({', '.join(names)})"
            )
        if (name := self.wyoming_key or DEFAULT_KEY) not in (names or [DEFAULT_KEY]):
            # It is not quoted, in case it is the key itself.
            known = f"valid names: {', '.join(names)}" if names else "this fleet has no keys"
            raise SetupError(f"wyoming_key is not the name of a key; {known}")
        return name

    def for_key(self, name: str) -> Self:
        """Return the settings with that key's limits, and its own part of the data directory."""
        own = self.keys[name].model_dump(exclude={"key"}) if name in self.keys else {}
        folder = self.data_dir if name == DEFAULT_KEY else self.data_dir / "keys" / name
        limits = {limit: value for limit, value in own.items() if value is not None}
        return self.model_copy(update=limits | {"data_dir": folder})

    def replica_count(self, model: str, role: Role) -> int:
        own = self.models[model].placement(role).replicas
        return self.replicas.get(role, 1) if own is None else own

    def named_voices(self) -> set[str]:
        targets = ([it] if isinstance(it, str) else it.values() for it in self.voices.values())
        return {name for names in targets for name in names}

    def required_redis_url(self) -> str:
        if self.redis_url is None:
            raise SetupError("this process needs a Redis: give --redis-url or VOXFLEET_REDIS_URL")
        return self.redis_url.get_secret_value()
