"""Read a form or a query string into a model. A field left empty counts as not given."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fabricmgr.api.call import Call
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import explain

M = TypeVar("M", bound=BaseModel)


def query(request: Call, model: type[M]) -> M:
    return read(model, request.query_params)


async def form(request: Call, model: type[M]) -> M:
    return read(model, await request.form())


def read(model: type[M], fields: Mapping[str, Any]) -> M:
    typed = {name: value.strip() for name, value in fields.items() if isinstance(value, str)}
    try:
        return model.model_validate({name: typed[name] for name in model.model_fields if typed.get(name)})
    except ValidationError as error:
        raise Rejected("invalid_request", explain(error.errors())) from None
