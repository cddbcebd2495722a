"""Read a reply into its model, also when a later server has added a value to an enumerated field."""

from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

M = TypeVar("M", bound=BaseModel)


def read_reply(model: type[M], content: str | bytes) -> M:
    """Validate a reply. An unknown kind, state or mode stays the string that it came as.

    The server shares the models, and must go on refusing such values, so they are let in here and not in the models.
    """
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        if not all(map(_is_new_value, error.errors())):
            raise
    reply: M = _build(model, from_json(content))
    return reply


def _is_new_value(error: ErrorDetails) -> bool:
    return error["type"] == "not_one_of" or (error["type"] == "literal_error" and isinstance(error["input"], str))


def _build(hint: Any, value: Any) -> Any:
    """Make a value of a type, constructing without validation only the parts that hold an unknown string."""
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError:
        origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value
    if origin in (Annotated, Union, UnionType):
        return _build(next(each for each in arguments if each is not NoneType), value)
    if origin is not None and isinstance(value, dict):
        return {_build(arguments[0], key): _build(arguments[1], item) for key, item in value.items()}
    if origin is not None:
        return (origin if origin in (tuple, set, frozenset) else list)(_build(arguments[0], item) for item in value)
    if isinstance(hint, type) and is_dataclass(hint):
        return hint(**{name: _build(kind, value[name]) for name, kind in get_type_hints(hint).items() if name in value})
    given = {name: field for name, field in hint.model_fields.items() if name in value}
    return hint.model_construct(
        **{name: _build(field.rebuild_annotation(), value[name]) for name, field in given.items()}
    )


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)
