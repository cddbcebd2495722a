"""The field types and base classes that every wire model uses."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import CoreSchema

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected, some

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


MAX_VALUES = 1_500_000  # in one document, keys included. A site of 1,400 racks has some 400,000.
MAX_FIELDS = 256  # in one object
_SHORT_LIST = 128


def _fail_fast(schema: Any) -> None:
    if schema.get("type") == "list" and schema.get("max_length", math.inf) > _SHORT_LIST:
        schema["fail_fast"] = True
    inner = (schema[key] for key in ("schema", "items_schema", "values_schema") if key in schema)
    for each in (*inner, *schema.get("fields", {}).values()):
        _fail_fast(each)


class Bounded(BaseModel):
    """A list that may be long is checked up to its first bad item. An error takes a thousand times the room of `{}`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _fail_fast(schema)
        return schema


class Input(Bounded):
    """What a request sends. An unknown field is an error: a misspelt `indices` must not grant a whole node."""

    model_config = ConfigDict(extra="forbid")


class Output(BaseModel):
    """What a reply holds. Unknown fields are ignored, so that a client outlives the server it was written for."""


class Page(Output, Generic[T]):
    items: list[T]
    next: str | None = None


_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"


def _name(longest: int) -> Any:
    def check(value: str) -> str:
        if len(value) > longest or not re.fullmatch(_NAME, value):
            raise ValueError(
                f"{value[:80]!r} is not a name: use 1 to {longest} letters, digits, '-', '_' or '.', "
                "starting and ending with a letter or digit"
            )
        return value

    return AfterValidator(check)


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character")
    return value


def _quoted(value: object) -> object:
    if isinstance(value, int | float):
        raise ValueError(f'{value} arrived as a number: write it as a hex string in quotes, such as "0x1a2b"')
    return value


def _guid(value: str) -> str:
    digits = value.strip().lower().removeprefix("0x").replace(":", "")
    # Without 0x, a short run of digits is more likely a typing slip than a GUID that lost its zeros.
    shortest = 1 if value.strip().lower().startswith("0x") else 16
    if not re.fullmatch(f"[0-9a-f]{{{shortest},16}}", digits) or not int(digits, 16):
        raise ValueError(f"{value[:40]!r} is not a GUID: write 0x and 16 hex digits, not all zero")
    return f"0x{digits:0>16}"


def _pkey(value: str) -> str:
    if not re.fullmatch("0x[0-9a-f]{1,4}", value.strip().lower()) or not 0 < int(value, 16) < 0x7FFF:
        raise ValueError(f"{value[:40]!r} is not a PKey: write 0x1 to 0x7ffe, without the membership bit")
    return hex(int(value, 16))


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a whole number is needed, not true or false")
    return value


def _in_utc(value: datetime) -> datetime:
    try:
        return value.astimezone(UTC)
    except OverflowError:
        raise ValueError("in UTC, this time is not within the years 1 to 9999") from None


Name = Annotated[str, _name(63), WithJsonSchema({"type": "string", "pattern": f"^{_NAME}$", "maxLength": 63})]
HostName = Annotated[str, _name(253), WithJsonSchema({"type": "string", "pattern": f"^{_NAME}$", "maxLength": 253})]
Text = Annotated[str, Field(max_length=1000), AfterValidator(_text)]
Guid = Annotated[str, BeforeValidator(_quoted), AfterValidator(_guid), Field(examples=["0x0002c90300a1b2c3"])]
PKey = Annotated[str, BeforeValidator(_quoted), AfterValidator(_pkey), Field(examples=["0x7000"])]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]
NOT_BOOL = BeforeValidator(_not_bool)
Count = Annotated[int, Field(ge=0, le=1_000_000), NOT_BOOL]


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors in one sentence, each after its place, such as `racks[0].nodes[3].tray`."""

    def one(error: Mapping[str, Any]) -> str:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in error["loc"]).lstrip(".")
        fault = "unknown field" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
        return f"{place}: {fault}" if place else str(fault)

    return some(map(one, errors))


def validated(model: type[M], fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Rejected("invalid_request", ForAnyone(explain(error.errors()))) from None
