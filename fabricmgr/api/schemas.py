"""The schemas of the OpenAPI document, written by pydantic, which is also what checks a request.

Litestar's own leave out patterns and bounds, and call a mapping with a bound an array.
"""

from collections.abc import Iterator
from typing import Any, get_args

from litestar import Litestar
from litestar.routes import HTTPRoute
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from fabricmgr.models.problems import Problem

_KEYWORDS = {"ge": "minimum", "le": "maximum", "multiple_of": "multipleOf"}


class _Writer(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        """Name a schema as Litestar's references do: `Tenant`, or `site_Rack` if two modules have a `Rack`."""
        return super().normalize_name(name.replace("fabricmgr.models.", "").replace(".", "_"))

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Give JSON Schema's keyword to a bound that follows a validator, which pydantic writes under its own name."""
        written = super().generate_inner(schema)
        for own in _KEYWORDS.keys() & written.keys():
            written[_KEYWORDS[own]] = written.pop(own)
        return written

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Leave out a default of null, which a generated client might send: `indices` must be absent, not null."""
        written = super().default_schema(schema)
        return {key: value for key, value in written.items() if (key, value) != ("default", None)}


def schemas_of(app: Litestar) -> dict[str, Any]:
    """The schema of each model that the documented routes take or give, by its name."""
    models = {model for annotation in (Problem, *_annotations(app)) for model in _models_in(annotation)}
    _, written = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Writer,
    )
    # A generator names its classes after the titles, so no two may be the same.
    return {name: schema | {"title": name} for name, schema in written["$defs"].items()}


def _annotations(app: Litestar) -> Iterator[Any]:
    handlers = (handler for route in app.routes if isinstance(route, HTTPRoute) for handler in route.route_handlers)
    for handler in handlers:
        if handler.resolve_include_in_schema():
            signature = handler.parsed_fn_signature
            yield signature.return_type.annotation
            yield from (each.data_container for each in (handler.responses or {}).values())
            if body := signature.parameters.get("data"):
                yield body.annotation


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for each in get_args(annotation):
        yield from _models_in(each)
