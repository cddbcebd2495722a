"""The receivers of the event log."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from fabricmgr.models.base import Input, Output, Text


class Webhook(Output):
    receiver: str = Field(description="Its host and a digest of its URL, which can hold a credential.")
    state: Literal["active", "stopped"]
    stopped_at: datetime | None = Field(description="When it answered 410 Gone.")
    delay_s: float = Field(description="The age of the oldest event that it has yet to accept.")


class WebhookResume(Input):
    receiver: Text
    from_now: bool = Field(False, description="Skip the events that it has yet to accept.")
