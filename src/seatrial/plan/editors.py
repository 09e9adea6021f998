"""The plan's JSON Schema, which describes a plan as it is typed and not as it is held."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import BeforeValidatorFunctionSchema, NullableSchema, StringSchema

from seatrial.plan.schema import Plan
from seatrial.plan.values import Lower, OneOrMany


class _AsTyped(GenerateJsonSchema):
    def str_schema(self, schema: StringSchema) -> JsonSchemaValue:
        """An editor reads `8` and `no` as a number and a truth, where Seatrial keeps the text."""
        return {"type": ["string", "number", "boolean"]}

    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        held, reader = self.generate_inner(schema["schema"]), schema["function"]["function"]
        if reader is Lower.func:
            return held
        if reader is OneOrMany.func:
            return {"anyOf": [held, held["items"]]}
        if "type" in held:  # It may be typed as text, such as "30min" or a bare path.
            return held | {"type": list(dict.fromkeys([*_types(held), "string"]))}
        return {"anyOf": [held, {"type": "null"}]}

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        """A key that is not wanted is left out."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _types(schema: JsonSchemaValue) -> list[str]:
    return schema["type"] if isinstance(schema["type"], list) else [schema["type"]]


def json_schema() -> JsonSchemaValue:
    dialect = {"$schema": _AsTyped.schema_dialect}
    return dialect | Plan.model_json_schema(schema_generator=_AsTyped)
