"""Read a form or a query string into a model. A field left empty counts as not given."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, TypeVar

from litestar import Response
from litestar.datastructures import UploadFile
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from fabricmgr.api.call import Call
from fabricmgr.control.evidence import filters as known
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Name
from fabricmgr.ui.faults import Faulty, beside

M = TypeVar("M", bound=BaseModel)
Day = Annotated[date, Field(ge=date(1970, 1, 1), lt=date(9999, 1, 1))]
Names = Annotated[list[Name], BeforeValidator(lambda text: text.replace(",", " ").split())]  # typed in one field

# The filters whose values must name something, each with its argument to `known.check`.
_NAMING_FILTERS = {"tenant": "tenant", "device": "device", "node": "node", "type": "event_type"}


class Period(BaseModel):
    """Days in UTC. The last one is included, as people count them."""

    since: Day | None = None
    until: Day | None = None

    @field_validator("until")
    @classmethod
    def _runs_forward(cls, until: date, info: ValidationInfo) -> date:
        if until < (info.data.get("since") or until):
            raise ValueError("the last day cannot come before the first")
        return until

    def moments(self) -> tuple[datetime | None, datetime | None]:
        start = datetime.combine(self.since, time.min, UTC) if self.since else None
        return start, datetime.combine(self.until + timedelta(days=1), time.min, UTC) if self.until else None


@dataclass(slots=True)
class Feedback:
    """What reading a request has found, for the macros that draw its reply."""

    faults: dict[str, str] = field(default_factory=dict)  # by field of the query string
    outdated: bool = False  # a preview was confirmed, but no longer holds


def feedback(request: Call) -> Feedback:
    found: Feedback = request.state.setdefault("feedback", Feedback())
    return found


def query(request: Call, model: type[M]) -> M:
    """Read the query string, or refuse the request. A page that has fields for it uses `filters`."""
    return read(model, request.query_params)


async def filters(request: Call, model: type[M]) -> M:
    """Read the query string of a page that shows it in fields. Every field of the model needs a default.

    A bad value, or a name that nothing has, is left out of the model and shown with its fault in its field.
    """
    faults = feedback(request).faults
    with noting_faults(request):
        asked = query(request, model)
        for name in _NAMING_FILTERS.keys() & asked.model_fields_set:
            with noting_faults(request), beside(name):
                named = {_NAMING_FILTERS[name]: getattr(asked, name)}
                await known.check(request.plane.database, request.caller, **named)
    return read(model, {name: value for name, value in request.query_params.items() if name not in faults})


@contextmanager
def noting_faults(request: Call) -> Iterator[None]:
    """Go on to draw the page, with any faults that are raised within beside its fields."""
    try:
        yield
    except Faulty as error:
        feedback(request).faults |= error.told(request).faults


async def form(request: Call, model: type[M]) -> M:
    return read(model, await request.form())


def read(model: type[M], fields: Mapping[str, Any]) -> M:
    typed = {name: value.strip() for name, value in fields.items() if isinstance(value, str)}
    return checked(model, **{name: typed[name] for name in model.model_fields if typed.get(name)})


def checked(model: type[M], /, **fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Faulty.of(error) from None


def seal(*shown: object) -> str:
    """A digest of what a preview shows, which its button sends back."""
    return hashlib.sha256(repr(shown).encode()).hexdigest()


async def confirmed(request: Call, seal: str) -> bool:
    """False until this very preview has been shown, so a form or a fabric that has changed since is previewed again."""
    sent = (await request.form()).get("previewed")
    feedback(request).outdated = sent not in (None, seal)
    return bool(sent == seal)


@contextmanager
def unless_outdated(request: Call) -> Iterator[None]:
    """Run a confirmed change. If someone else's change came first, go on, so that the handler previews it again."""
    try:
        yield
    except Rejected as error:
        if error.code != "stale":
            raise
        feedback(request).outdated = True


def done(reply: Response[str]) -> Response[str]:
    """Have the browser empty a form that stays on its page, so that it is not sent again."""
    reply.headers["HX-Trigger"] = "done"
    return reply


async def upload(request: Call, name: str, what: str) -> bytes:
    file = (await request.form()).get(name)
    if not isinstance(file, UploadFile) or not file.filename:
        raise Faulty({name: f"Choose {what} first."})
    return await file.read()
