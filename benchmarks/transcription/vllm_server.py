"""`vllm serve` with the same weights, on every core and with no caches."""

import contextlib
import ctypes.util
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import openai
import psutil

from benchmarks.transcription.comparison import Case, System, through_http
from tests.support.processes import Gateway, Process, wait_until
from voxfleet_services.runtime.devices import cpu_has_bfloat16
from voxfleet_shared.serving import listen

_MODEL = "asr"
_START_S = 900
_LOG_TAIL = 20_000
_VARIABLES = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_V2_MODEL_RUNNER": "0",
    "VLLM_CPU_KVCACHE_SPACE": "4",
}


class VllmServer:
    """It is paused outside its turns, so that its idle threads take nothing from the others."""

    def __init__(self, process: Process, url: str, dtype: str) -> None:
        self._process, self._client, self._dtype = process, Gateway(url), dtype
        self._processes = [psutil.Process(process.popen.pid), *process.descendants()]

    def settings(self, case: Case) -> dict[str, System]:
        def system(paths: Sequence[Path]) -> tuple[list[str], float]:
            self.resume()
            try:
                return through_http(self._client, _MODEL, case)(paths)
            except openai.APIError as error:
                raise RuntimeError(f"vLLM failed:\n{self._process.output[-_LOG_TAIL:]}") from error
            finally:
                self.pause()

        return {self._dtype: system}

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        for process in self._processes:
            with contextlib.suppress(psutil.NoSuchProcess):  # Some of its helpers are short-lived.
                process.send_signal(number)


@contextlib.contextmanager
def vllm_serve(source: str) -> Iterator[VllmServer]:
    dtype = "bfloat16" if cpu_has_bfloat16() else "float32"  # Emulating it would only slow it.
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", source]
    command += ["--host=127.0.0.1", f"--port={port}", f"--served-model-name={_MODEL}"]
    command += [f"--dtype={dtype}", "--no-enable-prefix-caching", "--mm-processor-cache-gb=0"]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        variables = {"PYTHONPATH": _named_as_cpu_build(Path(folder)), **_VARIABLES}
        variables["VLLM_CPU_OMP_THREADS_BIND"] = cores  # Or it leaves one core unused.
        variables["LD_PRELOAD"] = _preloads()
        process = Process(command, Path(folder, "vllm.log"), os.environ | variables)
        stack.callback(process.close)
        process.wait_for_output("Application startup complete", _START_S)
        wait_until(lambda: _is_listening(port))  # It says that a moment too soon.
        server = VllmServer(process, f"http://127.0.0.1:{port}", dtype)
        stack.callback(server.resume)
        server.pause()
        yield server


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _preloads() -> str:
    """The allocator and the OpenMP that vLLM recommends."""
    if not (allocator := ctypes.util.find_library("tcmalloc_minimal")):
        raise SystemExit("vLLM is at its best only with tcmalloc: install libtcmalloc-minimal4")
    return ":".join([allocator, *map(str, Path(sys.prefix, "lib").glob("libiomp5.so"))])


def _named_as_cpu_build(folder: Path) -> str:
    """Its command looks for a distribution named `vllm`, with a version that ends in `+cpu`."""
    number = f"{version('vllm-cpu').partition('+')[0]}+cpu"
    (record := folder / f"vllm-{number}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {number}\n")
    return str(folder)
