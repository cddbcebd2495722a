"""A controller's notifications, and who gets which."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fabricmgr_adapters.schema import nmx_c_pb2 as pb
from fabricmgr_adapters.simulator.journal import Call


@dataclass(eq=False)
class Subscriber:
    gateway: str
    hears_itself: bool
    queue: asyncio.Queue[pb.ServerNotification | None] = field(default_factory=asyncio.Queue)


class Events:
    def __init__(self, header: Callable[[], pb.ServerHeader]) -> None:
        self.subscribers: set[Subscriber] = set()
        self._header = header

    def partition_changed(self, call: Call, partition_id: int, gateway: str | None) -> None:
        partition = {"partition_id": {"partition_id": partition_id}}
        verb = call if call in ("create", "delete") else "update"
        self._send(f"{verb}_partition_response", partition, author=gateway)
        self._send("fm_event", {"fm_event_partition_change": partition})

    def hardware_changed(self) -> None:
        self._send("fm_event", {"fm_event_topology_change": {}})
        self._send("health_state_changed", {})

    def control_plane_changed(self) -> None:
        self._send("fm_event", {"fm_event_control_plane_state_change": {}})

    def init_done(self) -> None:
        self._send("init_done", {})

    def end_streams(self) -> None:
        for subscriber in self.subscribers:
            subscriber.queue.put_nowait(None)

    def _send(self, kind: str, body: dict[str, Any], author: str | None = None) -> None:
        for subscriber in self.subscribers:
            if subscriber.gateway != author or subscriber.hears_itself:
                fields: dict[str, Any] = {kind: {"server_header": self._header(), **body}}
                subscriber.queue.put_nowait(pb.ServerNotification(**fields))
