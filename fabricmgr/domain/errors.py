"""Why a request is turned down. The codes are part of the API."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

Code: TypeAlias = Literal[
    "invalid_request",
    "unknown_node",
    "unknown_gpu",
    "unauthenticated",
    "forbidden",
    "not_found",
    "stale",
    "too_large",
    "rate_limited",
    "gpu_unavailable",
    "tenant_exists",
    "tenant_busy",
    "tenant_not_empty",
    "reservation_over",
    "view_only",
    "no_subnet",
    "no_ports",
    "node_shared",
    "paused",
    "in_window",
    "no_capacity",
    "no_topology",
    "quota_exceeded",
    "site_conflict",
    "idempotency_conflict",
    "not_adoptable",
    "undecided",
    "collision",
    "device_unavailable",
    "database_unavailable",
    "provider_unavailable",
]


class Rejected(Exception):
    """Nothing was changed. `detail` names the cause and the way out."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(detail)
        self.code: Code = code
        self.detail = detail


class Later(Rejected):
    """A refusal that says when to ask again."""

    def __init__(self, code: Code, detail: str, retry_after_s: float) -> None:
        super().__init__(code, detail)
        self.headers = {"Retry-After": str(max(1, round(retry_after_s)))}


class Contended(Rejected):
    """A refusal that a moment's patience is likely to cure."""


def some(things: Iterable[str], most: int = 5) -> str:
    """List things in a message, which stays short however many there are."""
    names = list(things)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
