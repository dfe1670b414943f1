"""How vLLM is started and ended, as far as that can be seen without it."""

import contextlib
import functools
import importlib.util
import signal
import subprocess
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import filelock
import psutil
import pytest

from tests.support.processes import wait_until
from voxfleet_services.engines.engine import LanguageModel
from voxfleet_services.engines.vllm.launch import (
    LOGITS_PROCESSOR_KEY,
    Hardware,
    cache_environment,
    engine_arguments,
    engine_environment,
)
from voxfleet_services.engines.vllm.startup import open_vllm, start_lock
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_services.runtime.devices import Gpu
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.errors import SetupError

MODEL = LanguageModel(Path("/models/chat"), "org/chat", context=4096)
CPU, GPU = Runtime(), Runtime("cuda")
MACHINE = Hardware(gpu_memory_gb=24)
L4, OTHER_L4 = (Gpu("NVIDIA L4", uuid.UUID(int=number), 21.95, (8, 9)) for number in (1, 2))


def arguments(runtime=CPU, model=MODEL, hardware=MACHINE, **config):
    return engine_arguments(model, EngineConfig(**config), runtime, hardware)


@pytest.mark.parametrize("runtime", [CPU, GPU])
def test_a_folder_gives_only_its_network(runtime):
    given = arguments(runtime)
    assert given["skip_tokenizer_init"]
    assert not given["trust_remote_code"]
    assert given["generation_config"] == "vllm"


def test_a_logits_processor_is_added_only_where_there_is_one_and_survives_vllm_args():
    assert "logits_processors" not in arguments()
    own = {"logits_processors": ["my:Processor"], "additional_config": {"mine": 1}}
    given = arguments(model=replace(MODEL, make_logits_processor=print), vllm_args=own)
    assert given["logits_processors"][1:] == ["my:Processor"]
    assert given["additional_config"].keys() == {"mine", LOGITS_PROCESSOR_KEY}


@pytest.mark.parametrize(
    ("runtime", "hardware", "dtype"),
    [
        (CPU, MACHINE, "float32"),
        (CPU, Hardware(cpu_has_bfloat16=True), "auto"),
        (GPU, MACHINE, "auto"),
        (Runtime(dtype="bfloat16"), MACHINE, "bfloat16"),
    ],
)
def test_half_precision_is_emulated_only_when_asked_for(runtime, hardware, dtype):
    assert arguments(runtime, hardware=hardware)["dtype"] == dtype


def test_int8_is_refused_in_favour_of_quantization():
    with pytest.raises(SetupError, match="`quantization`"):
        arguments(Runtime(dtype="int8"))


def test_the_default_cache_on_a_cpu_just_holds_a_long_context():
    given = arguments(model=LanguageModel(MODEL.folder, MODEL.source, context=20_000))
    usable = (given["num_gpu_blocks_override"] - 1) * given["block_size"]
    assert 20_000 <= usable < 20_000 + given["block_size"]


@pytest.mark.parametrize("runtime", [CPU, GPU])
@pytest.mark.parametrize(
    "config", [{"cache_gb": 0.5}, {"vllm_args": {"kv_cache_memory_bytes": 2**29}}]
)
def test_a_stated_cache_size_is_the_only_one(runtime, config):
    given = arguments(runtime, **config)
    assert given["kv_cache_memory_bytes"] == 2**29
    assert "num_gpu_blocks_override" not in given


def test_an_engine_claims_only_its_share_of_the_gpu():
    assert arguments(Runtime("cuda", memory_gb=6), cache_gb=3)["gpu_memory_utilization"] == 0.25
    assert arguments(GPU, cache_gb=3)["gpu_memory_utilization"] == 0.125
    assert "gpu_memory_utilization" not in arguments(GPU)


def test_a_share_larger_than_the_gpu_is_refused():
    with pytest.raises(SetupError, match=r"cuda has 24\.0 GiB, less than the 30 GiB"):
        arguments(Runtime("cuda", memory_gb=30))


def test_gpus_are_counted_from_the_device_and_never_hidden():
    runtime = Runtime("cuda:2")
    assert arguments(runtime)["device_ids"] == [2]
    assert arguments(runtime, tensor_parallel=2)["device_ids"] == [2, 3]
    assert arguments(runtime, vllm_args={"tensor_parallel_size": 3})["device_ids"] == [2, 3, 4]
    assert "CUDA_VISIBLE_DEVICES" not in engine_environment(arguments(runtime), runtime, {})


def test_the_users_arguments_override_the_models_which_override_ours():
    needs = {"max_num_seqs": 2, "enforce_eager": False}
    model = LanguageModel(MODEL.folder, MODEL.source, MODEL.context, needs)
    given = arguments(Runtime(batch_size=1), model, vllm_args={"max_num_seqs": 3})
    assert (given["max_num_seqs"], given["enforce_eager"]) == (3, False)
    assert engine_environment(given, CPU, {})["TORCH_COMPILE_DISABLE"] == "0"


@pytest.mark.parametrize("runtime", [CPU, GPU])
@pytest.mark.parametrize("inherited", [{}, {"VLLM_HOST_IP": ""}])
def test_vllm_keeps_to_this_machine(runtime, inherited):
    environment = engine_environment(arguments(runtime), runtime, inherited)
    assert environment["VLLM_HOST_IP"] == "127.0.0.1"
    assert environment["GLOO_SOCKET_IFNAME"] in {"lo", "lo0"}
    assert environment["VLLM_NO_USAGE_STATS"] == "1"


def test_sampling_needs_no_cuda_toolkit_unless_asked():
    name = "VLLM_USE_FLASHINFER_SAMPLER"
    assert engine_environment(arguments(GPU), GPU, {})[name] == "0"
    assert engine_environment(arguments(GPU), GPU, {name: "1"})[name] == "1"


def test_gpus_of_one_kind_share_what_is_compiled_in_the_cache(tmp_path):
    folders = cache_environment(L4, tmp_path, {})
    assert Path(folders["VLLM_CACHE_ROOT"]) == tmp_path / "compiled/NVIDIA-L4/vllm"
    assert Path(folders["TRITON_CACHE_DIR"]).is_relative_to(tmp_path)
    assert cache_environment(OTHER_L4, tmp_path, {}) == folders
    assert cache_environment(replace(L4, name="NVIDIA A10G"), tmp_path, {}) != folders
    assert cache_environment(L4, tmp_path, {"VLLM_CACHE_ROOT": "/own"})["VLLM_CACHE_ROOT"] == "/own"


def test_an_engine_waits_only_for_those_that_start_on_its_own_gpu(tmp_path, monkeypatch):
    no_wait = functools.partial(filelock.FileLock, timeout=0)
    monkeypatch.setattr("voxfleet_services.engines.vllm.startup.FileLock", no_wait)
    with start_lock([OTHER_L4], tmp_path):
        with pytest.raises(filelock.Timeout), start_lock([OTHER_L4, L4], tmp_path):
            pass
        with start_lock([L4], tmp_path), start_lock([], tmp_path):
            pass
    with start_lock([OTHER_L4, L4], tmp_path):
        pass


def test_a_users_variable_is_kept_but_another_engines_threads_are_not():
    inherited = {"VLLM_LOGGING_LEVEL": "INFO", "OMP_NUM_THREADS": "7"}
    environment = engine_environment(arguments(), Runtime(cores=Cores(3)), inherited)
    assert (environment["VLLM_LOGGING_LEVEL"], environment["OMP_NUM_THREADS"]) == ("INFO", "3")


def test_a_supervised_engine_leaves_a_core_to_its_neighbours(tmp_path):
    cores = Cores(marker=tmp_path / "busy")
    environment = engine_environment(arguments(), Runtime(cores=cores), {})
    assert environment["OMP_NUM_THREADS"] == str(max(1, cores.max_threads - 1))


@pytest.mark.skipif(bool(importlib.util.find_spec("vllm")), reason="vLLM is installed")
async def test_a_missing_vllm_is_explained():
    with pytest.raises(SetupError, match="install the vllm extra"):
        async with open_vllm(MODEL, EngineConfig(), CPU, MODEL.folder):
            pass


WORKER = """
import multiprocessing, os, subprocess, time
from voxfleet_services.engines.vllm.launch import start_reaper

def core():
    reaper, child = start_reaper(), subprocess.Popen(["sleep", "600"])
    print(os.getpid(), reaper.pid, child.pid, flush=True)
    time.sleep(600)

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=core).start()
    time.sleep(600)
"""


@pytest.mark.parametrize("victim", ["worker", "core"])
def test_no_process_of_a_frozen_core_outlives_it_or_its_worker(tmp_path, victim):
    script = tmp_path / "worker.py"
    script.write_text(WORKER)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as worker:
        try:
            core, *rest = [psutil.Process(int(pid)) for pid in worker.stdout.readline().split()]
            core.send_signal(signal.SIGSTOP)
            (worker if victim == "worker" else core).kill()
            wait_until(lambda: not any(map(running, [core, *rest])))
        finally:
            worker.kill()


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
