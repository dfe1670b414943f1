import os
from pathlib import Path

import pytest

from voxfleet_services.registry import family_named
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.config_loading import load_settings, profile_names
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role

MINIMAL = "models:\n  asr: {source: openai/whisper-base}\n"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("VOXFLEET_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **flags):
        (tmp_path / "fleet.yaml").write_bytes(text.encode(encoding))
        return load_settings(config=tmp_path / "fleet.yaml", **flags)

    return from_text


@pytest.mark.parametrize(
    "value", ["https://a.example, HTTP://b:81/", '["https://a.example", "http://b:81"]']
)
def test_origins_are_listed_in_a_variable_with_commas_or_as_json(load, monkeypatch, value):
    monkeypatch.setenv("VOXFLEET_ALLOWED_ORIGINS", value)
    assert load(MINIMAL).allowed_origins == ["https://a.example", "http://b:81"]


@pytest.mark.parametrize("value", ["", " \n"])
@pytest.mark.parametrize("name", ["API_KEY", "api_key", "KEYS", "KEYS__APP", "KEYS__MY_APP__KEY"])
def test_an_empty_key_in_a_variable_stops_a_server(load, monkeypatch, name, value):
    monkeypatch.setenv(f"VOXFLEET_{name}", value)
    with pytest.raises(SetupError, match=f"VOXFLEET_{name} is empty"):
        load(MINIMAL)


@pytest.mark.parametrize("keys", ['{"app": ""}', '{"app": {"key": null}}', '{"app": [" "]}'])
def test_an_empty_key_in_json_stops_a_server(load, monkeypatch, keys):
    monkeypatch.setenv("VOXFLEET_KEYS", keys)
    with pytest.raises(SetupError, match=r"keys\.app"):
        load(MINIMAL)


def test_other_empty_variables_are_unset_and_so_is_a_clients_key(load, monkeypatch):
    monkeypatch.setenv("VOXFLEET_KEYS__APP__MAX_JOBS", "")
    assert load(MINIMAL + "keys: {app: {key: plum}}").keys["app"].max_jobs is None
    monkeypatch.setenv("VOXFLEET_API_KEY", "")
    assert load(MINIMAL, api_key=None).api_key is None


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("VOXFLEET_PROFILE", "gpu")
    monkeypatch.setenv("VOXFLEET_PORT", "2")
    monkeypatch.setenv("VOXFLEET_HOST", "::1")
    monkeypatch.setenv("VOXFLEET_BUS__LEASE_S", "9")
    monkeypatch.setenv("VOXFLEET_MODELS__ASR__DTYPE", "float32")
    settings = load(MINIMAL + "port: 1\nhost: localhost\nbus: {cache_mb: 5}\n", port=3)
    assert (settings.port, settings.host) == (3, "::1")
    assert (settings.bus.lease_s, settings.bus.cache_mb) == (9, 5)
    assert settings.models["asr"].dtype == "float32"


def test_a_key_is_taken_as_it_is_written(load):
    settings = load(MINIMAL + "voices: {alloy: {no: Kari}}\nlexicon: {3.10: three ten, 007: bond}")
    assert settings.voices == {"alloy": {"no": "Kari"}}
    assert list(settings.lexicon) == ["3.10", "007"]


def test_a_role_inherits_from_its_model(load):
    text = "models:\n  asr: {source: x, device: cuda, replicas: 2, roles: {decoder: {device: cpu}}}"
    text += "\n  other: {source: y}\nreplicas: {encoder: 3}"
    assert load(text, replicas={"decoder": 5}).replica_count("asr", Role.DECODER) == 5
    settings = load(text)
    roles = Role.ENCODER, Role.DECODER
    assert [settings.models["asr"].placement(role).device for role in roles] == ["cuda", "cpu"]
    counts = [settings.replica_count(name, role) for name in settings.models for role in roles]
    assert counts == [2, 2, 3, 1]


def test_sources_replace_the_default_profile_but_join_a_named_one():
    assert list(load_settings(sources=["openai/whisper-tiny"]).models) == ["whisper-tiny"]
    joined = load_settings(profile="cpu", sources=["./my model/"])
    assert list(joined.models) == ["my-model", *load_settings().models]


def test_relative_paths_start_at_the_file(load, tmp_path):
    settings = load("models:\n  asr: {source: [./here, owner/name]}\ndata_dir: state\n")
    assert settings.models["asr"].source == [str(tmp_path / "here"), "owner/name"]
    assert settings.data_dir == tmp_path / "state"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, encoding):
    text = (MINIMAL + "bus:\n  # lease_s: 1\n").replace("\n", "\r\n")
    assert load(text, encoding) == load(MINIMAL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold keys and values"),
        ("port: 1", "no models are listed"),
        (MINIMAL + "prot: 1", r"unknown key 'prot' \(did you mean 'port'\?\); valid keys: models,"),
        (MINIMAL + "bus: {lease: 1}", "bus: unknown key 'lease'"),
        (MINIMAL + "  asr: {source: other}", "line 3: 'asr' is repeated"),
        (MINIMAL + "\tport: 1", "line 3: found character"),
        (MINIMAL + "port: http", "port: should be a valid integer"),
        (MINIMAL + "defaults: {transcription: ars}", "unknown model 'ars'; valid models: asr"),
        ("models:\n  asr: {family: whisper}", "models.asr: missing required key 'source'"),
        ("models:\n  asr: openai/whisper-base", "models.asr: should hold named values"),
        ("models:\n  asr: {source: x, device: gpu}", "should be cpu, cuda or cuda:N"),
        ("models:\n  asr: {source: x, roles: {encoder: {devise: cpu}}}", "did you mean 'device'"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(SetupError, match=message):
        load(text)


def test_a_misspelt_variable_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setenv("VOXFLEET_REDIS_ULR", "x")
    load_settings()
    assert "did you mean 'VOXFLEET_REDIS_URL'" in caplog.text


def test_the_profiles_and_examples_load():
    examples = list((Path(__file__).parents[1] / "examples").glob("*.yaml"))
    assert examples
    assert all(load_settings(config=example).models for example in examples)
    for profile in profile_names():
        assert all(family_named(m.family) for m in load_settings(profile=profile).models.values())


def test_a_lone_worker_has_every_core_and_busy_ones_share(tmp_path, monkeypatch):
    monkeypatch.setattr("voxfleet_services.runtime.cpu.usable_cores", lambda: 8)
    one, other = Cores(marker=tmp_path / "one"), Cores(marker=tmp_path / "other")
    with one.busy():
        assert one.share() == 8
        with other.busy():
            assert (one.share(), other.share()) == (4, 4)
            assert Cores(threads=6, marker=tmp_path / "fixed").share() == 6
        assert one.share() == 8


def test_only_the_cpu_profile_loads_on_demand_unless_asked(load, monkeypatch):
    def at_start(settings):
        return [name for name, model in settings.models.items() if not model.on_demand]

    assert at_start(load_settings(profile="cpu")) == ["parakeet"]
    assert at_start(load(MINIMAL)) == ["asr"]
    monkeypatch.setenv("VOXFLEET_LOAD", "at-start")
    assert at_start(settings := load_settings(profile="cpu")) == list(settings.models)
    monkeypatch.setenv("VOXFLEET_LOAD", "always")
    with pytest.raises(SetupError, match="VOXFLEET_LOAD should be at-start or on-demand"):
        load(MINIMAL)
