"""Read a form or a query string into a model. A field left empty counts as not given."""

import hashlib
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, TypeVar

from litestar.datastructures import UploadFile
from pydantic import BaseModel, Field, ValidationError

from fabricmgr.api.call import Call
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import explain

M = TypeVar("M", bound=BaseModel)
Day = Annotated[date, Field(ge=date(1970, 1, 1), lt=date(9999, 1, 1))]


def query(request: Call, model: type[M]) -> M:
    return read(model, request.query_params)


async def form(request: Call, model: type[M]) -> M:
    return read(model, await request.form())


def read(model: type[M], fields: Mapping[str, Any]) -> M:
    typed = {name: value.strip() for name, value in fields.items() if isinstance(value, str)}
    return checked(model, **{name: typed[name] for name in model.model_fields if typed.get(name)})


def checked(model: type[M], /, **fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Rejected("invalid_request", explain(error.errors())) from None


def seal(*shown: object) -> str:
    """A digest of what a preview shows, which its button sends back."""
    return hashlib.sha256(repr(shown).encode()).hexdigest()


async def confirmed(request: Call, seal: str) -> bool:
    """False until this very preview has been shown, so a form or a fabric that has changed since is previewed again."""
    return bool((await request.form()).get("previewed") == seal)


async def upload(request: Call, name: str, what: str) -> bytes:
    file = (await request.form()).get(name)
    if not isinstance(file, UploadFile) or not file.filename:
        raise Rejected("invalid_request", f"Choose {what} first.")
    return await file.read()
