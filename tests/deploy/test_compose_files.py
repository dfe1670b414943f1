"""tests/test_compose.py runs the services' commands; these only read the files."""

import json

import pytest

from tests.deploy.tools import CPU, GPU, ROOT, TWO_HOSTS, WYOMING, services, settings_from

pytestmark = pytest.mark.deploy

SHELL = {"REDIS_PASSWORD": "quince", "REDIS_ADDRESS": "192.0.2.10", "COMPOSE_PROFILES": "first"}
every_set = pytest.mark.parametrize(
    "files",
    [CPU, GPU, TWO_HOSTS, WYOMING, [*CPU, "deploy/compose.prometheus.yml"]],
    ids=lambda it: it[-1],
)


@every_set
def test_every_service_has_a_health_check_and_is_not_root(files):
    for name, service in services(files, **SHELL).items():
        assert name == "pull" or service["healthcheck"]["test"]
        if "build" in service:
            assert "\nUSER 10001\n" in (ROOT / service["build"]["dockerfile"]).read_text()
            assert ("/models" in json.dumps(service["volumes"])) == (name != "gateway")
        else:
            assert service["user"] != "root"


@every_set
def test_gateways_and_workers_can_have_replicas(files):
    for name, service in services(files, **SHELL).items():
        if "build" in service:
            assert not service.keys() & {"ports", "container_name", "hostname"}
            if name not in ("gateway", "pull"):
                waited_for = service["depends_on"]["pull"]["condition"]
                assert waited_for == "service_completed_successfully"


@pytest.mark.parametrize("files", [CPU, GPU], ids=["cpu", "gpu"])
def test_secrets_and_the_collector_reach_those_who_need_them(files, caplog):
    collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector:4318"}
    found = services(files, **SHELL, **collector, VOXFLEET_API_KEY="medlar")
    assert found["redis"]["command"][-2:] == ["--requirepass", "quince"]
    for name in found.keys() - {"redis", "proxy"}:
        settings = settings_from(found[name]["environment"])
        assert settings.required_redis_url() == "redis://:quince@redis:6379"
        assert settings.log_format == "json"
        assert bool(settings.api_key) == (name == "gateway")
        assert collector.items() <= found[name]["environment"].items()
        if name != "pull":
            assert int(found[name]["stop_grace_period"].removesuffix("s")) > settings.drain_s
    assert not caplog.text  # An unknown variable is only warned of.


def test_only_loopback_is_published_unless_asked():
    def published(files=CPU, **shell):
        ports = (port for it in services(files, **shell).values() for port in it.get("ports", ()))
        return [f"{port['host_ip']}:{port['published']}" for port in ports]

    assert published() == ["127.0.0.1:8000"]
    assert published(LISTEN="0.0.0.0:80") == ["0.0.0.0:80"]
    assert published(WYOMING, LISTEN="0.0.0.0:80") == ["0.0.0.0:80", "127.0.0.1:10300"]


def test_wyoming_is_off_without_its_file():
    shell = {"VOXFLEET_API_KEY": "medlar", "VOXFLEET_WYOMING_KEY": "default"}
    off, on = (
        settings_from(services(it, **shell)["gateway"]["environment"]) for it in (CPU, WYOMING)
    )
    assert (off.wyoming_port, on.wyoming_port, on.wyoming_key_name()) == (None, 10300, "default")
