"""The checks that come before any download, and `voxfleet doctor`, on a stand-in for a GPU host."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.tools import free_port, tool
from tests.support.commands import one_line
from voxfleet.supervisor.fleet import make_plan
from voxfleet_services.provisioning.doctor import diagnose
from voxfleet_services.provisioning.preflight import check_stages, fleet_stages, preflight
from voxfleet_services.runtime import devices
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    source = Path(__file__).with_name("cuda_driver.c")
    subprocess.run([tool("gcc"), "-shared", "-fPIC", source, "-o", library], check=True)
    return library


@pytest.fixture
def packages(driver, tmp_path, monkeypatch):
    """Makes this a host with all that the gpu profile needs, and no way to download."""
    folder = tmp_path / "packages"
    for name in ("vllm/__init__.py", "nvidia/__init__.py", "nvidia/cublas/lib/libcublas.so.12"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("CUDA_VERSION", "13000")
    monkeypatch.setattr("voxfleet_services.runtime.devices._DRIVER", str(driver))
    monkeypatch.setattr(
        "voxfleet_services.provisioning.preflight._torch_cuda_version", lambda: "13.0"
    )
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(
        "voxfleet_services.checkpoint.hub.download", lambda *_: pytest.fail("it downloads")
    )
    return folder


def plan_error(**settings):
    with pytest.raises(SetupError) as caught:
        make_plan(load_settings(**{"profile": "gpu"} | settings))
    return caught.value.message


def test_a_healthy_host_passes_every_check(packages):
    settings = load_settings(profile="gpu")
    found = {it.topic: it.status for it in check_stages(settings, fleet_stages(settings))}
    topics = "driver", "cuda:0", "PyTorch", "vLLM", "compiler", "CTranslate2"
    assert found == dict.fromkeys(topics, "ok")
    assert devices.describe_gpu("cuda").uuid != devices.describe_gpu("cuda:1").uuid


def test_the_driver_must_run_the_cuda_of_pytorch(packages, monkeypatch):
    monkeypatch.setenv("CUDA_VERSION", "12080")
    assert plan_error() == "the NVIDIA driver runs CUDA 12.8, not 13: upgrade it to R580 or later"
    monkeypatch.setattr(
        "voxfleet_services.provisioning.preflight._torch_cuda_version", lambda: "12.9"
    )
    settings = load_settings(profile="gpu")
    assert preflight(settings, fleet_stages(settings)) == settings


def test_a_gpu_that_cuda_no_longer_supports_is_named(packages, monkeypatch):
    monkeypatch.setenv("VOLTA", "1")
    assert "compute capability 7.0, and CUDA 13 needs 7.5" in plan_error()


def test_a_missing_compiler_is_named(packages, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(packages))
    assert re.match("Triton needs a C compiler.*apt install gcc", plan_error())
    monkeypatch.setenv("CC", "/absent/cc")
    assert "CC names /absent/cc" in plan_error()


def test_missing_headers_are_named(packages, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(packages))
    assert re.match(r"Triton needs Python.h.*No such file.*python3\.\d+-dev", plan_error())


def test_all_failed_checks_are_reported_together(packages, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.setattr("voxfleet_services.runtime.devices.CUBLAS", "libabsent.so")
    monkeypatch.setattr(
        "voxfleet_services.provisioning.preflight._torch_cuda_version", lambda: None
    )
    assert re.match(
        "3 problems: .*has no CUDA.*vLLM is missing.*cuBLAS 12.*vllm extra", plan_error()
    )


def test_the_advice_for_aarch64_works(packages, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(
        "voxfleet_services.provisioning.preflight._ctranslate2_sees_a_gpu", lambda: False
    )
    advice = re.search("no CUDA on aarch64.* VOXFLEET_MODELS='(.*)'", plan_error())[1]
    monkeypatch.setenv("VOXFLEET_MODELS", advice)
    settings = load_settings(profile="gpu")
    assert preflight(settings, fleet_stages(settings)) == settings


def test_a_gpu_must_exist_and_hold_the_contexts_too(packages):
    assert "'cuda:2' is not available" in plan_error(models={"chat": {"tensor_parallel": 3}})
    chat = {"device": "cuda:1", "memory_gb": 21.7}
    assert "cuda:1 has 21.95 GiB, but its models are set to take 22.1" in plan_error(
        models={"chat": chat}
    )


def test_a_worker_needs_only_what_its_own_stages_do(packages, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "/absent/cc")
    models = {}
    for name, model_type in (("asr", "whisper"), ("llm", "qwen3")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps({"model_type": model_type}))
        models[name] = {"source": str(tmp_path / name), "device": "cuda"}
    settings = load_settings(models=models)
    stages = [ModelStage("asr", Role.DECODER), ModelStage("llm", Role.ENCODER)]
    assert preflight(settings, stages).models["asr"].family == "whisper"
    with pytest.raises(SetupError, match="needs a C compiler"):
        preflight(settings, [ModelStage("llm", Role.DECODER)])


def test_doctor_weighs_what_is_to_be_downloaded_against_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    settings = load_settings(sources=["openai/whisper-tiny"], cache_dir=tmp_path / "cache")
    usage = shutil.disk_usage(tmp_path)
    for free_mb, status in ((100, "FAILED"), (200, "warning"), (300, "ok")):
        left = usage._replace(free=free_mb * 2**20)
        monkeypatch.setattr("shutil.disk_usage", lambda _, left=left: left)
        found = {it.topic: it for it in diagnose(settings, Role.DECODER)}
        assert found["disk"].status == status
    assert re.search(r"has 14\d\.\d MiB to download", found["model"].text)
    assert (found["hub"].status, found["memory"].status) == ("ok", "ok")
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.commands
@pytest.mark.parametrize("command", ["serve", "worker decoder --redis-url unix:///absent.sock"])
def test_an_old_driver_stops_a_command_before_any_download(voxfleet, driver, tmp_path, command):
    host = {"LD_LIBRARY_PATH": str(driver.parent), "CUDA_VERSION": "12020"}
    result = voxfleet(*command.split(), "--profile", "gpu", HF_HOME=str(tmp_path / "hub"), **host)
    assert "upgrade it to R580" in one_line(result)
    assert not list(tmp_path.glob("hub/hub/models--*"))


@pytest.mark.commands
def test_doctor_needs_the_hub_only_for_what_is_not_on_disk(voxfleet, tiny, tmp_path):
    no_hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    result = voxfleet("doctor", "--model", "openai/whisper-tiny", **no_hub)
    assert (result.returncode, "hub          not needed" in result.stdout) == (0, True)
    result = voxfleet("doctor", HF_HOME=str(tmp_path / "hub"), **no_hub)
    assert result.returncode == 1
    assert re.search("FAILED +hub +cannot download .*HF_ENDPOINT", result.stdout)
