"""What FastAPI cannot infer for /openapi.json: request bodies, streams, errors and security.

Routes read their own bodies and queries, because FastAPI would buffer and parse a whole body on
the event loop before any limit applied. A route declares what it reads in `openapi_extra`:

    @router.post("/speech", summary="Generate speech", openapi_extra=json_body(SpeechFields))
"""

from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_shared.validation import ONE_AS_LIST


def json_body(model: type[BaseModel], required: bool = True, **field_types: Any) -> Json:
    """`field_types` describes fields that the model leaves for the route to validate."""
    schema = _object_schema(model, **field_types) if field_types else _schema(model)
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


class _SchemaGenerator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).lstrip("_")

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is ONE_AS_LIST.func:
            return {"anyOf": [described, described["items"]]}
        return described


def _inline_schema(kind: Any) -> Json:
    return TypeAdapter(kind).json_schema(
        ref_template="#/components/schemas/{model}", schema_generator=_SchemaGenerator
    )


def _schema(kind: Any) -> Json:
    """Pydantic inlines the outermost model, but refers to a list's items by name."""
    outer = _inline_schema(list[kind])
    return {**outer["items"], "$defs": outer.get("$defs", {})}


def _object_schema(*models: type[BaseModel], **field_types: Any) -> Json:
    """The fields of all the models as one object."""
    parts = [_inline_schema(model) for model in models]
    properties = {name: each for part in parts for name, each in part["properties"].items()}
    return {
        "type": "object",
        "properties": properties | {name: _schema(kind) for name, kind in field_types.items()},
        "required": [name for part in parts for name in part.get("required", ())],
        "additionalProperties": all(part.get("additionalProperties", True) for part in parts),
        "$defs": {name: each for part in parts for name, each in part.get("$defs", {}).items()},
    }
