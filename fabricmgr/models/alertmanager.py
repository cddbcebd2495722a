"""What Alertmanager's webhook sends, as far as it bears on a node's health. Its other fields are ignored."""

import hashlib
import json
from typing import Literal

from pydantic import BaseModel, Field

from fabricmgr.models.base import Bounded

# In order of preference. dcgm-exporter sets `Hostname`, and Prometheus sets `instance` to the host that it scraped.
_HOST_LABELS = ("node", "Hostname", "hostname", "instance")


class Alert(BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] | None = None

    def hosts(self) -> list[str]:
        """What its node may be called, in lower case: as its label has it but for a port, or without the domain.

        Only the first label counts. A later one may name another host, such as the exporter's.
        """
        value = next(filter(None, map(self.labels.get, _HOST_LABELS)), "")
        host = _printable(value).partition(":")[0].strip().lower()
        return [host, host.partition(".")[0]]

    def key(self) -> str:
        """Identify the alert as Alertmanager does, by its labels."""
        return hashlib.sha256(json.dumps(self.labels, sort_keys=True).encode()).hexdigest()[:16]

    def reason(self) -> str:
        notes = self.annotations or {}
        parts = self.labels.get("alertname", "an alert"), notes.get("summary") or notes.get("description")
        return _printable(": ".join(filter(None, parts))) or "an alert"


class Notification(Bounded):
    alerts: list[Alert] = Field(max_length=10_000)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:1000]).strip()
