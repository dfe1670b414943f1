"""`voxfleet doctor` checks a machine, and `voxfleet check` a model."""

import asyncio
import base64
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import httpx2
import typer
from typer import Argument, Option

from voxfleet.client import raise_for_error
from voxfleet.commands import options
from voxfleet.fleets import FleetTarget, private_fleet
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.messages import Capability, Role

_MODEL = "model"
_SAMPLE_TEXT = "What is the capital of France?"
_REPLY_TOKENS = 48
_PCM_RATE = 24_000


def doctor(
    profile: options.Profile = None,
    config: options.Config = None,
    sources: options.Sources = None,
    data_dir: options.DataDir = None,
    role: Annotated[Role | None, Option(help="Check for one worker, not for `serve`.")] = None,
) -> None:
    """Check that this machine can run the models, before they are downloaded."""
    settings = load_settings(
        config=config, profile=profile, sources=sources or (), data_dir=data_dir
    )
    from voxfleet_services.provisioning.doctor import diagnose

    failures = 0
    for result in diagnose(settings, role):
        print(f"{result.status:<9}{result.topic:<13}{result.text}", flush=True)
        failures += result.status == "FAILED"
    print(f"\n{failures} of these checks failed." if failures else "\nNo check failed.")
    raise typer.Exit(1 if failures else 0)


def check(
    model: Annotated[str, Argument(help="A hub name, a folder, or a configured model's name.")],
    audio: Annotated[Path | None, Option(help="A short recording to use as the sample.")] = None,
    engine: Annotated[str | None, Option(help="vllm or transformers.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N.")] = None,
    dtype: Annotated[str | None, Option(help="bfloat16, float16 or float32.")] = None,
    profile: options.Profile = None,
    config: options.Config = None,
) -> None:
    """Load a model, run a sample through each of its stages, and report what came out."""
    try:
        sample = (audio or files("voxfleet") / "sample.opus").read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {audio}: {error.strerror}") from None
    chosen = {"engine": engine, "device": device, "dtype": dtype}
    changes: dict[str, Any] = {key: value for key, value in chosen.items() if value}
    name = model
    if model not in load_settings(config=config, profile=profile).models:
        name, changes = _MODEL, changes | {"source": model}
    with tempfile.TemporaryDirectory() as data_dir:
        settings = load_settings(
            config=config, profile=profile, models={name: changes}, data_dir=data_dir
        )
        fleet = private_fleet(settings, {_MODEL: settings.models[name]})
        if not asyncio.run(_check(fleet, sample, str(audio or repr(_SAMPLE_TEXT)))):
            raise typer.Exit(1)


async def _check(fleet: FleetTarget, sample: bytes, sample_name: str) -> bool:
    started = time.monotonic()
    async with fleet.client() as client:
        card = (await client.get(f"/v1/models/{_MODEL}")).json()
        context = f", with a context of {card['context']} tokens" if card["context"] else ""
        _print_row("model", f"{card['source']} is of the {card['family']} family{context}")
        for worker in (await client.get("/v1/fleet")).json()["workers"]:
            _print_row(worker["role"], worker["variants"][_MODEL])
        _print_row("loaded", f"in {time.monotonic() - started:.0f} s")
        if not card["capabilities"]:
            _print_row("model", "FAILED: it is optional, and could not be downloaded")
            return False
        _print_row("sample", sample_name)
        tests = _SmokeTests(client, sample, Capability.EMBEDDING in card["capabilities"])
        steps = {
            Capability.EMBEDDING: tests.embed,
            Capability.TRANSCRIPTION: tests.transcribe,
            Capability.CHAT: tests.chat,
            Capability.SPEECH: tests.speak,
        }
        supported = [name for name in steps if name in card["capabilities"]]
        return all([await _run_test(name, steps[name]) for name in supported])


async def _run_test(name: str, test: Callable[[], Awaitable[str]]) -> bool:
    started = time.monotonic()
    try:
        _print_row(name, f"{await test()} ({time.monotonic() - started:.2f} s)")
    except VoxfleetError as error:
        _print_row(name, f"FAILED: {error.message}")
        return False
    return True


def _print_row(label: str, finding: str) -> None:
    print(f"{label:<14}{finding}", flush=True)


@dataclass(frozen=True)
class _SmokeTests:
    client: httpx2.AsyncClient
    sample: bytes
    takes_audio: bool

    async def embed(self) -> str:
        import numpy as np
        import safetensors.numpy

        created = await self._upload("/v1/audio/embeddings")
        download = await self._request("GET", f"/v1/audio/embeddings/{created['id']}")
        rows = safetensors.numpy.load(download.content)["embeddings"].astype(np.float64)
        if not np.isfinite(rows).all() or not rows.any():
            raise VoxfleetError("the rows are all zero or not finite; try another dtype")
        rms = np.sqrt(np.mean(rows**2))
        return f"{len(rows)} rows of {created['dim']}, with an RMS of {rms:.3g}"

    async def transcribe(self) -> str:
        result = await self._upload("/v1/audio/transcriptions")
        warnings = "".join(f" {warning['message']}" for warning in result.get("warnings", ()))
        if not result["text"]:
            raise VoxfleetError(f"the model wrote nothing.{warnings}")
        return f"{result['text']!r}{warnings}"

    async def chat(self) -> str:
        data = base64.b64encode(self.sample).decode()
        audio_part = {"type": "input_audio", "input_audio": {"data": data}}
        message = {"role": "user", "content": [audio_part] if self.takes_audio else _SAMPLE_TEXT}
        greedy = {"temperature": 0, "max_tokens": _REPLY_TOKENS}
        body = {"model": _MODEL, "messages": [message], **greedy}
        result = (await self._request("POST", "/v1/chat/completions", json=body)).json()
        reply = result["choices"][0]["message"]
        if not (text := reply["content"] or reply.get("reasoning_content")):
            raise VoxfleetError("the model wrote nothing")
        return f"{text!r}, {result['usage']['completion_tokens']} tokens"

    async def speak(self) -> str:
        import numpy as np

        body = {"model": _MODEL, "input": _SAMPLE_TEXT, "voice": "alloy", "response_format": "pcm"}
        response = await self._request("POST", "/v1/audio/speech", json=body | {"stream": False})
        samples = np.frombuffer(response.content, "<i2") / 2**15
        if not samples.any():
            raise VoxfleetError("the audio is all silence")
        return f"{len(samples) / _PCM_RATE:.1f} s of audio, peaking at {abs(samples).max():.2f}"

    async def _upload(self, route: str) -> Any:
        form = {"data": {"model": _MODEL}, "files": {"file": self.sample}}
        return (await self._request("POST", route, **form)).json()

    async def _request(self, method: str, route: str, **request: Any) -> httpx2.Response:
        return await raise_for_error(await self.client.request(method, route, **request))
