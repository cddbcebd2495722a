"""The OpenAPI document, which says what is really sent, so that clients can be generated from it."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from litestar import MediaType, Request, Router
from litestar.openapi import OpenAPIConfig, ResponseSpec, spec
from litestar.openapi.plugins import JsonRenderPlugin

from fabricmgr.api.call import needs
from fabricmgr.api.schemas import schemas_of
from fabricmgr.domain.access import Right
from fabricmgr.models.problems import PROBLEM_JSON, Problem
from fabricmgr.models.tenants import Operation
from fabricmgr.topology.formats import FORMATS

CHANGE_RESPONSES = {
    202: ResponseSpec(Operation, generate_examples=False, description="Still running; `Location` names it."),
    502: ResponseSpec(Problem, generate_examples=False, media_type=PROBLEM_JSON, description="A write failed."),
}
_PROBLEM = {
    "description": "An error.",
    "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


@dataclass
class TakesFile(spec.Operation):
    """For a route that reads its body as a file, whatever its `Content-Type`."""

    def __post_init__(self) -> None:
        file = spec.Schema(type=spec.OpenAPIType.STRING, format=spec.OpenAPIFormat.BINARY)
        content = {"application/octet-stream": spec.OpenAPIMediaType(schema=file)}
        self.request_body = spec.RequestBody(content, required=True)


@dataclass
class GivesTopology(spec.Operation):
    """For a route whose media type follows its `format`. Text is first, so a generated client returns each as text."""

    def __post_init__(self) -> None:
        content = {"text/plain": spec.OpenAPIMediaType(schema=spec.Schema(type=spec.OpenAPIType.STRING))}
        for each in FORMATS.values():
            content.setdefault(each.media_type, spec.OpenAPIMediaType(schema=spec.Schema()))
        file = spec.OpenAPIResponse("The file, in the format that was asked for.", content=content)
        self.responses = {**(self.responses or {}), "200": file}


class _Document(JsonRenderPlugin):
    _rendered = b""

    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        if not self._rendered:
            schemas = openapi_schema["components"]["schemas"] = schemas_of(request.app)
            for path in openapi_schema["paths"].values():
                for operation in path.values():
                    _correct(operation)
                if body := path.get("patch", {}).get("requestBody"):
                    _drop_defaults(schemas[body["content"][MediaType.JSON]["schema"]["$ref"].rpartition("/")[2]])
            self._rendered = super().render(request, openapi_schema)
        return self._rendered


def _correct(operation: dict[str, Any]) -> None:
    for parameter in operation.get("parameters", ()):
        parameter["schema"] = _never_null(parameter["schema"])
    for reply in operation["responses"].values():
        # One model may extend another, and then a reply matches both.
        if "oneOf" in (schema := reply.get("content", {}).get(MediaType.JSON, {}).get("schema", {})):
            schema["anyOf"] = schema.pop("oneOf")
    operation["responses"] |= {"400": _PROBLEM, "default": _PROBLEM}


def _never_null(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of a parameter without its null. A URL or a header can only leave a parameter out."""
    match schema:
        case {"oneOf": [given, {"type": "null"}], **rest}:
            return {**given, **rest}
        case {"type": ["null", kind], "enum": values}:
            return schema | {"type": kind, "enum": [each for each in values if each is not None]}
    return schema


def _drop_defaults(patch: dict[str, Any]) -> None:
    """Remove a patch's defaults. A generated client would send them, and so reset the fields that it was not given."""
    for field in patch["properties"].values():
        field.pop("default", None)


def config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="fabricmgr",
        version=version("fabricmgr"),
        description="Tolerate new fields, states and error codes: later releases add them.",
        components=spec.Components(security_schemes={"token": spec.SecurityScheme(type="http", scheme="bearer")}),
        security=[{"token": []}],
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, _method, _path: handler.handler_name,
        render_plugins=[_Document()],
        openapi_router=Router("/schema", route_handlers=[], opt=needs(Right.READ_OWN), include_in_schema=False),
    )
