"""Refusals that know which field they are about, in words for someone who is filling in a form."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fabricmgr.api import problems
from fabricmgr.api.call import Call
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Code, Rejected
from fabricmgr.models.problems import Problem

# By pydantic's error type. The braces are filled from the error's context.
_WORDS = {
    "missing": "Fill this in.",
    "string_too_short": "Fill this in.",
    "too_short": "Give at least {min_length}.",
    "too_long": "Give at most {max_length}.",
    "string_too_long": "Use at most {max_length} characters.",
    "int_parsing": "Enter a whole number.",
    "int_parsing_size": "Enter a smaller number.",
    "float_parsing": "Enter a number.",
    "greater_than": "Enter more than {gt}.",
    "greater_than_equal": "Enter {ge} or more.",
    "less_than": "Enter less than {lt}.",
    "less_than_equal": "Enter {le} or less.",
    "literal_error": "Choose one of the options.",
    "bool_parsing": "Choose yes or no.",
    "date_from_datetime_parsing": "Enter a day, such as 2026-03-31.",
    "datetime_from_date_parsing": "Enter a time, such as 2026-03-31 14:30.",
}


@dataclass(frozen=True, slots=True)
class Offer:
    """A way past a refusal: a button that puts these values in the form's fields."""

    title: str
    fields: Mapping[str, str]


class Faulty(Rejected):
    """A refusal with a message for each field at fault. The page shows each beside its field."""

    def __init__(self, faults: Mapping[str, str], code: Code = "invalid_request", offer: Offer | None = None) -> None:
        super().__init__(code, " ".join(faults.values()))
        self.faults, self.offer = faults, offer

    @classmethod
    def of(cls, invalid: ValidationError) -> "Faulty":
        """The first fault of each field. One of the whole form is filed under the empty name."""
        errors = reversed(invalid.errors())
        return cls({str(error["loc"][0]) if error["loc"] else "": ForAnyone(_plainly(error)) for error in errors})

    @classmethod
    def placed(cls, problem: Problem) -> "Faulty":
        """Any other refusal. It goes beside a field if it starts with that field's name, as the API's do."""
        named = problem.code == "invalid_request" and re.fullmatch(r"([a-z_]+): (.+)", problem.detail)
        return cls({named[1]: _sentence(named[2])} if named else {"": problem.detail})

    def told(self, request: Call) -> "Faulty":
        """This refusal in the words that the caller may see."""
        refusals = {field: Rejected(self.code, fault) for field, fault in self.faults.items()}
        faults = {field: problems.describe(request, refusal).detail for field, refusal in refusals.items()}
        return Faulty(faults, self.code, self.offer)


def _plainly(error: ErrorDetails) -> str:
    if error["type"] == "value_error":  # Our own validators wrote these.
        return _sentence(str(error["ctx"]["error"]))
    return _WORDS.get(error["type"], "This value cannot be used here.").format_map(error.get("ctx", {}))


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


@contextmanager
def beside(field: str, *codes: Code) -> Iterator[None]:
    """Show a refusal that is raised within beside a field: any refusal, or one with these codes."""
    try:
        yield
    except Rejected as error:
        if codes and (isinstance(error, Faulty) or error.code not in codes):
            raise
        # The API names the field at the start of some messages, which is needless beside the field itself.
        bare = error.detail.removeprefix(f"{field}: ")
        fault = error.detail if bare == error.detail else type(error.detail)(_sentence(bare))
        raise Faulty({field: fault}, error.code) from None
