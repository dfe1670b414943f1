"""The deployment files, as their own tools read them."""

import functools
import os
import shutil
import socket
import subprocess
from pathlib import Path
from unittest import mock

import yaml

from tests.support.needs import missing
from voxfleet_shared.config_loading import load_settings

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "deploy/kubernetes"
MONITORING = ROOT / "deploy/monitoring"

CPU = ["docker-compose.yml"]
GPU = [*CPU, "deploy/compose.gpu.yml"]
WYOMING = [*CPU, "deploy/compose.wyoming.yml"]
TWO_HOSTS = [*GPU, "examples/two-hosts/compose.yml"]


def tool(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def output_of(*command, **variables):
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def _compose():
    if shutil.which("docker"):
        plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
        if plugin.returncode == 0:
            return ["docker", "compose"]
    return [tool("docker-compose")]


def services(files, **variables):
    """A variable that Compose would leave unset is left out."""
    options = [f"--env-file={os.devnull}", *(f"--file={file}" for file in files)]
    found = yaml.safe_load(output_of(*_compose(), *options, "config", **variables))["services"]
    for service in found.values():
        given = service.get("environment", {}).items()
        service["environment"] = {name: value for name, value in given if value is not None}
    return found


@functools.cache
def _kustomized(folder):
    return list(yaml.safe_load_all(output_of(tool("kubectl"), "kustomize", folder)))


def manifests(overlay, kind):
    """By name."""
    found = _kustomized(KUBERNETES / overlay)
    return {each["metadata"]["name"]: each for each in found if each["kind"] == kind}


def settings_from(environment):
    with mock.patch.dict(os.environ, environment, clear=True):
        return load_settings()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
