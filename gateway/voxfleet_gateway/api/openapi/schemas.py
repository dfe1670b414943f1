"""JSON Schemas of the types that the routes check their input with."""

from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from voxfleet_shared.validation import ONE_AS_LIST

Json = dict[str, Any]

_NULL = {"type": "null"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).lstrip("_")

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is ONE_AS_LIST.func:
            return {"anyOf": [described, described["items"]]}
        return described


class Schemas:
    """Collects the named schemas that those it returns refer to."""

    def __init__(self) -> None:
        self.named: Json = {}

    def of(self, kind: Any) -> Json:
        return self._generated(list[kind])["items"]  # type: ignore[no-any-return]

    def fields_of(self, *models: type[BaseModel]) -> Json:
        """The models' fields as one object, which is the caller's to change."""
        parts = [self._generated(model) for model in models]
        return {
            "type": "object",
            "properties": {k: v for part in parts for k, v in part["properties"].items()},
            "required": [name for part in parts for name in part.get("required", ())],
            "additionalProperties": all(part.get("additionalProperties", True) for part in parts),
        }

    def _generated(self, kind: Any) -> Json:
        schema = TypeAdapter(kind).json_schema(
            ref_template="#/components/schemas/{model}", schema_generator=_Generator
        )
        for name, each in schema.pop("$defs", {}).items():
            each.pop("title", None)
            if self.named.setdefault(name, each) != each:
                raise TypeError(f"Two types in the description are called {name}.")
        return schema


def as_text(field: Json) -> Json:
    """A field of a form or a query, which has no null, and where one value is a list of one."""
    plain = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    choices = [choice for choice in field.get("anyOf", ()) if choice != _NULL]
    if len(choices) > 1 and choices[0].get("type") != "array":
        return plain | {"anyOf": choices}
    return choices[0] | plain if choices else plain
