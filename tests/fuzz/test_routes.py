"""Schemathesis sends valid and invalid requests to every route in /openapi.json."""

import json
import re

import pytest
import schemathesis
from fastapi.routing import APIRoute
from hypothesis import given
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.fuzz.effort import DEPTH, HANG_S, SEED, sample, searching
from tests.fuzz.realism import RealValueMixer, new_call, real_values
from tests.support.processes import wait_until
from tests.webrtc.peers import CALLS
from voxfleet_gateway.app import ROUTES
from voxfleet_shared.telemetry.probes import probe_routes

pytestmark = [pytest.mark.fuzz, pytest.mark.timeout(900 * DEPTH)]

schemathesis.serializer.alias("application/sdp", "text/plain")

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
MODES = list(schemathesis.GenerationMode)
ENDINGS = (b"[DONE]", b'.done"', b'"invalid_request_error"')
MAX_ATTEMPTS = 12
OPERATIONS = [
    route.name
    for router in [*(module.router for module in ROUTES), probe_routes(None)]
    for route in router.routes
    if isinstance(route, APIRoute) and route.include_in_schema
]


def references(value):
    return set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(value)))


def reply_schemas(document):
    """The named schemas that any response refers to, however indirectly."""
    schemas = document["components"]["schemas"]
    replies = [it["responses"] for methods in document["paths"].values() for it in methods.values()]
    names = references([replies, document["components"]["responses"]])
    while more := references([schemas[name] for name in names]) - names:
        names |= more
    return [schemas[name] for name in names]


@pytest.fixture(scope="module")
def description(small_fleet):
    """Replies may gain fields in later releases, but here each must have been described."""
    document = small_fleet.http.get("/openapi.json").json()
    for schema in reply_schemas(document):
        if "properties" in schema:
            schema["additionalProperties"] = False
    config = {
        "seed": SEED,
        "base-url": small_fleet.url,
        "request-timeout": HANG_S,
        "max-stream-events": 10**6,
        "generation": {"with-security-parameters": False},
    }
    return schemathesis.openapi.from_dict(document, config=schemathesis.Config.from_dict(config))


@pytest.fixture(scope="module")
def real(small_fleet):
    return real_values(small_fleet)


@pytest.fixture(params=OPERATIONS)
def operation(request, description):
    return description.find_operation_by_id(request.param)


def test_no_request_fails_or_hangs(operation, target, real, outcomes):
    def send(case):
        values = real | {"call_id": [new_call(target, real)]} if "hangup" in case.path else real
        responses = list(attempts(case, values))
        outcomes.update((operation.label, each.status_code) for each in responses)
        made = [each.headers["location"][0] for each in responses if each.status_code == 201]
        for path in (*made, *(f"{CALLS}/{it}" for it in values.get("call_id", ()))):
            target.http.post(f"{path}/hangup")  # Or they would take every session's slot.

    for case in boundary_cases(operation):
        send(case)
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in MODES])
    searching(15)(given(cases)(send))()
    assert outcomes[operation.label, 201 if operation.path == CALLS else 200], (
        "no request was accepted"
    )


def test_the_jobs_that_were_accepted_end_well(target):
    def jobs(*status):
        return target.http.get("/v1/jobs", params={"status": status, "limit": 100}).json()["data"]

    wait_until(lambda: not jobs("queued", "running"), HANG_S)
    assert {job["error"]["code"] for job in jobs("failed")} <= {"invalid_value", "invalid_audio"}


def boundary_cases(operation):
    """Each takes one field to a limit, or past it. A depth of 6 leaves none out."""
    cases = list(
        operation.schema.iter_coverage_cases(
            operation, generation_modes=MODES, generation_config=operation.schema.config.generation
        )
    )
    return sample(cases, 120)


def attempts(case, real):
    """If a valid request is refused, it is sent again with that field repaired, to get further."""
    attempts_allowed = MAX_ATTEMPTS if case.meta.generation.mode.is_positive else 1
    seed = repr([SEED, case.path_parameters, case.query, case.body])
    mixer = RealValueMixer(real, case.operation.label, seed)
    case.path_parameters = mixer.mix(dict(case.path_parameters))
    case.query, case.body = mixer.mix(dict(case.query)), mixer.mix(case.body)
    part = "body" if isinstance(case.body, dict) else "query"
    for _ in range(attempts_allowed):
        yield (response := call_and_check(case))
        if response.status_code == 412:
            case.headers["If-Match"] = "*"
            yield (response := call_and_check(case))
        if (refused := refused_field(response)) not in (fields := dict(getattr(case, part))):
            return
        setattr(case, part, mixer.repair(fields, refused))


def call_and_check(case):
    response = case.call_and_validate(checks=CHECKS)
    if "event-stream" in response.headers.get("content-type", [""])[0]:
        last = response.content.rstrip().rpartition(b"\n")[2]
        assert any(ending in last for ending in ENDINGS), last
    return response


def refused_field(response):
    is_json = "json" in response.headers.get("content-type", [""])[0]  # Not if the URL is too long.
    if response.status_code in (400, 404) and response.content and is_json:
        return (response.json()["error"]["param"] or "").partition(".")[0]
    return None
