import os
import re

import pytest
import yaml

from tests.deploy.tools import KUBERNETES, manifests, settings_from
from voxfleet_services.registry import possible_roles

pytestmark = pytest.mark.deploy

SECRET = {"api-key": "medlar", "redis-password": "quince", "hf-token": "sloe"}


@pytest.fixture(params=["base", "gpu"])
def overlay(request):
    return request.param


def pods(overlay):
    deployments = manifests(overlay, "Deployment")
    return {name: each["spec"]["template"] for name, each in deployments.items()}


def containers(pod):
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def environment(overlay, container):
    """As the kubelet makes it."""
    variables = {}
    for source in container["envFrom"]:
        variables |= manifests(overlay, "ConfigMap")[source["configMapRef"]["name"]]["data"]
    for each in container["env"]:
        if "fieldRef" in each.get("valueFrom", ()):
            continue
        if "valueFrom" in each:
            variables[each["name"]] = SECRET[each["valueFrom"]["secretKeyRef"]["key"]]
        else:
            variables[each["name"]] = re.sub(
                r"\$\((\w+)\)", lambda m: variables[m[1]], each["value"]
            )
    return variables


def selected(overlay, selector):
    wanted = {key: [value] for key, value in selector.get("matchLabels", {}).items()}
    wanted |= {each["key"]: each["values"] for each in selector.get("matchExpressions", ())}
    return {
        name
        for name, pod in pods(overlay).items()
        if all(pod["metadata"]["labels"].get(key) in values for key, values in wanted.items())
    }


def test_every_process_loads_its_settings_and_has_time_to_drain(overlay, caplog):
    for name in pods(overlay).keys() - {"redis"}:
        pod = pods(overlay)[name]
        *_, settings = (settings_from(environment(overlay, each)) for each in containers(pod))
        assert settings.required_redis_url() == "redis://:quince@redis:6379"
        assert bool(settings.api_key) == (name == "gateway")
        hooks = containers(pod)[-1].get("lifecycle")
        delay = hooks["preStop"]["sleep"]["seconds"] if hooks else 0
        assert pod["spec"]["terminationGracePeriodSeconds"] > delay + settings.drain_s
    assert not caplog.text  # An unknown variable is only warned of.


def test_each_role_of_the_profile_has_workers_that_scale_on_its_own_queue(overlay):
    (gateway,) = containers(pods(overlay)["gateway"])
    models = settings_from(environment(overlay, gateway)).models.values()
    roles = {role for model in models for role in possible_roles(model)}
    scalers = manifests(overlay, "ScaledObject")
    assert len(scalers) == len(roles)
    for role in roles:
        scaler = scalers[f"worker-{role}"]
        worker = containers(pods(overlay)[scaler["spec"]["scaleTargetRef"]["name"]])[-1]
        assert worker["args"] == ["worker", role]
        assert ("nvidia.com/gpu" in worker["resources"]["limits"]) == (overlay == "gpu")
        assert scaler["spec"]["minReplicaCount"] >= 1
        own_queue = f'{{role="{role}", namespace="{scaler["metadata"]["namespace"]}"}}'
        assert own_queue in scaler["spec"]["triggers"][0]["metadata"]["query"]


def test_a_gpu_worker_checks_its_node_before_any_download():
    for name in pods("gpu").keys() - {"redis", "gateway"}:
        pod = pods("gpu")[name]
        doctor, pull, worker = containers(pod)
        assert (doctor["args"], pull["command"][-1]) == (["doctor", "--role", "$(ROLE)"], "pull")
        label = doctor["env"][-1]["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
        assert pod["metadata"]["labels"][label] == worker["args"][-1]
        assert doctor["image"] == worker["image"]
        assert doctor["resources"]["limits"]["nvidia.com/gpu"] == 1


def test_pods_are_probed_and_unprivileged(overlay):
    for pod in pods(overlay).values():
        assert pod["spec"]["enableServiceLinks"] is False
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert containers(pod)[-1].keys() >= {"readinessProbe", "livenessProbe"}
        for container in containers(pod):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert not re.match(r"[^/]*[.:][^/]*/", container["image"])  # No registry's host.


def test_selectors_find_the_pods_that_they_are_meant_for(overlay):
    fleet = pods(overlay).keys() - {"redis"}
    budgets = manifests(overlay, "PodDisruptionBudget")
    assert budgets.keys() == fleet
    for name, each in (*budgets.items(), *manifests(overlay, "Deployment").items()):
        assert selected(overlay, each["spec"]["selector"]) == {name}
    for name, service in manifests(overlay, "Service").items():
        assert selected(overlay, {"matchLabels": service["spec"]["selector"]}) == {name}
    (monitor,) = manifests(overlay, "PodMonitor").values()
    assert selected(overlay, monitor["spec"]["selector"]) == fleet

    policies = {name: each["spec"] for name, each in manifests(overlay, "NetworkPolicy").items()}
    guarded = [pod for each in policies.values() for pod in selected(overlay, each["podSelector"])]
    assert sorted(guarded) == sorted(pods(overlay))
    (clients,) = policies["redis"]["ingress"][0]["from"]
    assert selected(overlay, clients["podSelector"]) == fleet


def test_a_fixed_size_needs_no_operator(tmp_path):
    gpu, fixed = (os.path.relpath(KUBERNETES / name, tmp_path) for name in ("gpu", "fixed-size"))
    (tmp_path / "kustomization.yaml").write_text(
        yaml.dump({"resources": [gpu], "components": [fixed]})
    )
    assert pods(tmp_path) == pods("gpu")
    assert not manifests(tmp_path, "ScaledObject")
    assert not manifests(tmp_path, "PodMonitor")


def test_wyoming_is_a_component_that_admits_only_home_assistant(tmp_path):
    base, added = (os.path.relpath(KUBERNETES / name, tmp_path) for name in ("base", "wyoming"))
    (tmp_path / "kustomization.yaml").write_text(
        yaml.dump({"resources": [base], "components": [added]})
    )
    (plain,), (gateway,) = (containers(pods(each)["gateway"]) for each in ("base", tmp_path))
    assert settings_from(environment("base", plain)).wyoming_port is None
    settings = settings_from(environment(tmp_path, gateway))
    assert settings.wyoming_key_name() == "default"

    service = manifests(tmp_path, "Service")["wyoming"]["spec"]
    assert selected(tmp_path, {"matchLabels": service["selector"]}) == {"gateway"}
    target = {"name": service["ports"][0]["targetPort"], "containerPort": settings.wyoming_port}
    assert target in gateway["ports"]
    policies = manifests(tmp_path, "NetworkPolicy").values()
    rules = (rule for each in policies for rule in each["spec"]["ingress"])
    (rule,) = (rule for rule in rules if {"port": settings.wyoming_port} in rule["ports"])
    (source,) = rule["from"]
    assert list(source["namespaceSelector"]["matchLabels"].values()) == ["home-assistant"]
