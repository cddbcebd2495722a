"""Read a form or a query string into a model. A field left empty counts as not given."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, TypeVar

from litestar.datastructures import UploadFile
from pydantic import BaseModel, Field

from fabricmgr.api.call import Call
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import validated

M = TypeVar("M", bound=BaseModel)
Day = Annotated[date, Field(ge=date(1970, 1, 1), lt=date(9999, 1, 1))]


class Period(BaseModel):
    """Days in UTC. The last one is included, as people count them."""

    since: Day | None = None
    until: Day | None = None

    def moments(self) -> tuple[datetime | None, datetime | None]:
        start = datetime.combine(self.since, time.min, UTC) if self.since else None
        return start, datetime.combine(self.until + timedelta(days=1), time.min, UTC) if self.until else None


def query(request: Call, model: type[M]) -> M:
    return read(model, request.query_params)


async def form(request: Call, model: type[M]) -> M:
    return read(model, await request.form())


def read(model: type[M], fields: Mapping[str, Any]) -> M:
    typed = {name: value.strip() for name, value in fields.items() if isinstance(value, str)}
    return checked(model, **{name: typed[name] for name in model.model_fields if typed.get(name)})


def checked(model: type[M], /, **fields: object) -> M:
    return validated(model, fields)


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
