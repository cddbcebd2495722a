"""The OpenAPI document, with errors declared as they are really sent."""

from importlib.metadata import version
from typing import Any

from litestar import Request, Router
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from fabricmgr.api.call import needs
from fabricmgr.domain.access import Right
from fabricmgr.models.problems import PROBLEM_JSON, Problem
from fabricmgr.models.tenants import Operation

CHANGE_RESPONSES = {
    202: ResponseSpec(Operation, generate_examples=False, description="Still running; `Location` names it."),
    502: ResponseSpec(Problem, generate_examples=False, media_type=PROBLEM_JSON, description="A write failed."),
}
_PROBLEM = {
    "description": "An error.",
    "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_JSON_STRING = {"application/json": {"schema": {"type": "string"}}}


class _WithProblems(JsonRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        for path in openapi_schema["paths"].values():
            for operation in path.values():
                operation["responses"] |= {"400": _PROBLEM, "default": _PROBLEM}
                # A handler that returns text names its media type as it answers, so what Litestar assumes is wrong.
                if (reply := operation["responses"].get("200", {})).get("content") == _JSON_STRING:
                    reply["content"] = {"*/*": {}}
        return super().render(request, openapi_schema)


def config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="fabricmgr",
        version=version("fabricmgr"),
        description="Tolerate new fields, states and error codes: later releases add them.",
        components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
        security=[{"token": []}],
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, _method, _path: handler.handler_name,
        render_plugins=[_WithProblems()],
        openapi_router=Router("/schema", route_handlers=[], opt=needs(Right.READ_OWN), include_in_schema=False),
    )
