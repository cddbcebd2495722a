"""Times on the command line: a date, a date and time, or a span such as 90m. Without a zone, they are local."""

import re
from datetime import UTC, datetime, timedelta

from fabricmgr.cli.app import Failed

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def past(text: str | None) -> datetime | None:
    return None if text is None else _moment(text, -1)


def future(text: str | None) -> datetime | None:
    return None if text is None else _moment(text, 1)


def _moment(text: str, direction: int) -> datetime:
    try:
        if span := re.fullmatch("([0-9]+) ?([smhd])", text.strip()):
            return datetime.now(UTC) + timedelta(seconds=direction * int(span[1]) * _SECONDS[span[2]])
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Failed(f"{text[:40]!r} is not a time. Write 2026-03-02, 2026-03-02T10:00Z, 90m, 12h or 30d.") from None
