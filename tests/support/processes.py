"""Runs the real command in real processes, on loopback ports that the system picks."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

T = TypeVar("T")

VOXFLEET = (sys.executable, "-m", "voxfleet")


def wait_until(condition: Callable[[], T], seconds: float = 120) -> T:
    started = time.monotonic()
    while not (result := condition()):
        if (waited := time.monotonic() - started) > seconds:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(min(0.02 + waited / 20, 0.15))  # Polling takes CPU from what is awaited.
    return result


def isolated_environment(folder: Path, **variables: str) -> dict[str, str]:
    """Keeps a command away from the user's own settings, data and running fleet."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("VOXFLEET_")}
    return inherited | {"VOXFLEET_DATA_DIR": str(folder / "data"), "VOXFLEET_PORT": "0"} | variables


class Process:
    def __init__(self, command: Sequence[str], log: Path, environment: Mapping[str, str]) -> None:
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                command, stdout=output, stderr=output, env=environment, cwd=log.parent
            )

    @property
    def output(self) -> str:
        return self._log.read_text()

    def wait_for_output(self, pattern: str, seconds: float = 240) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            if ended and not match:
                raise RuntimeError(f"the process ended without {pattern!r}:\n{self.output}")
            return match

        return wait_until(found, seconds)

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.popen.pid).children(recursive=True)

    def close(self) -> None:
        self.popen.terminate()
        try:
            self.popen.wait(40)
        finally:
            self.popen.kill()


class Gateway:
    """A running gateway, as its clients see it."""

    def __init__(self, url: str, key: str = "unused") -> None:
        self.url = url
        headers = {"authorization": f"Bearer {key}"}
        self.http = httpx2.Client(base_url=url, headers=headers, timeout=500, trust_env=False)
        self.sdk = openai.OpenAI(
            base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=self.http
        )

    def transcribe(self, file: Any, model: str = "whisper-1", **options: Any) -> Any:
        return self.sdk.audio.transcriptions.create(file=file, model=model, **options)

    def chat(self, model: str, *turns: Any, **options: Any) -> Any:
        """A turn that is not a message is the user's content. It is greedy unless told."""
        messages = [t if isinstance(t, dict) else {"role": "user", "content": t} for t in turns]
        options = {"temperature": 0} | options
        return self.sdk.chat.completions.create(model=model, messages=messages, **options)

    def speak(self, text: str, voice: Any = "alloy", model: str = "tts-1", **options: Any) -> Any:
        """`options` are sent as they are. The sound is raw unless they say otherwise."""
        return self.sdk.audio.speech.with_raw_response.create(
            input=text, voice=voice, model=model, response_format="pcm", extra_body=options
        )

    def workers(self, role: str) -> list[dict[str, Any]]:
        return [w for w in self.http.get("/v1/fleet").json()["workers"] if w["role"] == role]

    def tasks(self, state: str, role: str | None = None) -> int:
        queues = self.http.get("/v1/fleet").json()["queues"]
        return sum(queue[state] for queue in queues if role in (None, queue["role"]))

    def is_ready(self) -> bool:
        return self.http.get("/readyz").is_success

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


class Fleet(Gateway):
    def __init__(self, process: Process, folder: Path, seconds: float) -> None:
        super().__init__(process.wait_for_output(r"ready at (\S+)/v1", seconds)[1])
        self.process = process
        self.folder = folder


@contextlib.contextmanager
def serve(
    folder: Path, config: Mapping[str, Any] | None = None, seconds: float = 240, **variables: str
) -> Iterator[Fleet]:
    """`voxfleet serve`, with the default profile unless there is a `config`."""
    command = [*VOXFLEET, "serve"]
    if config:
        (folder / "fleet.yaml").write_text(json.dumps(config))
        command += ["--config", "fleet.yaml"]
    process = Process(command, folder / "serve.log", isolated_environment(folder, **variables))
    with contextlib.closing(process):
        fleet = Fleet(process, folder, seconds)
        with fleet.http:
            yield fleet
