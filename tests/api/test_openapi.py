"""The OpenAPI document is complete and valid. `make test-fuzz` checks a fleet against it."""

import pytest
import schemathesis
from fastapi.routing import APIRoute

from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.schemas.jobs import RecordingJobFields
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_shared.config import Settings


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return create_app(JobBackend(Settings(redis_url=f"unix://{folder}/unused", data_dir=folder)))


def test_every_route_has_a_summary_and_describes_its_reply(app):
    routes = [r for r in app.routes if isinstance(r, APIRoute) and r.include_in_schema]
    operations = [it for methods in app.openapi()["paths"].values() for it in methods.values()]
    assert sorted(r.name for r in routes) == sorted(it["operationId"] for it in operations)
    assert [route.name for route in routes if not route.summary] == []
    for operation in operations:
        status = "201" if operation["operationId"] == "create_call" else "200"
        content = operation["responses"][status]["content"]
        assert content
        if "application/json" in content:
            assert content["application/json"]["schema"].keys() & {"$ref", "anyOf"}, operation


def test_it_is_valid_openapi(app):
    schema = schemathesis.openapi.from_dict(app.openapi())
    schema.validate()
    assert all(found.ok() for found in schema.get_all_operations())


def test_what_is_sent_has_a_body_and_the_api_needs_a_key(app):
    for path, methods in app.openapi()["paths"].items():
        for method, operation in methods.items():
            sends = method in ("post", "patch") and not path.endswith(("/cancel", "/hangup"))
            assert ("requestBody" in operation) == sends, path
            assert bool(operation["security"]) == (path not in ("/healthz", "/readyz", "/metrics"))


def test_a_form_has_its_models_fields_with_their_limits(app):
    body = app.openapi()["paths"]["/v1/audio/transcriptions"]["post"]["requestBody"]
    form = body["content"]["multipart/form-data"]["schema"]
    fields = {*RecordingJobFields.model_fields, *TranscriptionForm.model_fields}
    assert form["properties"].keys() == {"file", *fields}
    assert form["required"] == ["model"]  # An embedding_id may stand in for the file.
    limits = {"type": "integer", "minimum": 1, "maximum": 64}
    assert form["properties"]["num_speakers"] == limits | {"title": "Num Speakers"}


@pytest.mark.parametrize("route", ["transcriptions", "translations", "speech"])
def test_a_route_that_starts_jobs_describes_their_headers(app, route):
    operation = app.openapi()["paths"][f"/v1/audio/{route}"]["post"]
    assert [each["name"] for each in operation["parameters"]] == ["Idempotency-Key"]
    assert operation["responses"]["202"]["headers"].keys() == {"location", "x-request-id"}
