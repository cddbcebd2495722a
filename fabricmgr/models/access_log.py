"""The access log: who asked for a change, and who was refused."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from fabricmgr.models.base import Output
from fabricmgr.models.filters import check_period


class AccessEntry(Output):
    """One request, or several of a flood. What those several do not have in common is null, or `*`."""

    id: int
    at: datetime = Field(description="When the request arrived.")
    actor: str | None = Field(description="Null if it had no valid credential.")
    role: str | None
    tenant: str | None = Field(description="The tenant that the actor belongs to.")
    address: str | None
    user_agent: str | None
    method: str
    path: str = Field(description="Without the query string, which can hold a secret.")
    status: int = Field(description="A refusal in the console has the status that the API would have given.")
    code: str | None = Field(description="Why it was refused or failed.")
    request_id: str = Field(description="The reply's X-Request-Id, which the server's own log has too.")
    action: str | None = Field(description="The route's name, such as `create_token`.")
    source: str = Field(description="The service that answered.")
    region: str | None
    dry_run: bool
    count: int = Field(description="How many requests this stands for. `at` and `request_id` are the first one's.")
    last_at: datetime


@dataclass(frozen=True, slots=True)
class AccessFilters:
    actor: str | None = None
    address: str | None = None
    request_id: str | None = None
    refused: bool | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        check_period(self.since, self.until)
