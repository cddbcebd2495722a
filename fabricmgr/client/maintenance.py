"""Cordons, pauses, failed trays and wipes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Unpack

from fabricmgr.client import hostlist
from fabricmgr.client.base import checked, route
from fabricmgr.client.operations import ChangeOptions, Operations
from fabricmgr.client.tenants import Gpus, Hosts, selected
from fabricmgr.models.adoption import Resumed
from fabricmgr.models.maintenance import (
    Cordon,
    Maintenance,
    NodeResult,
    Pause,
    Replacement,
    Resume,
    Uncordon,
    Wipe,
    Wiped,
)
from fabricmgr.models.site import Node
from fabricmgr.models.tenants import Operation


class Upkeep(Operations):
    def maintenance(self) -> Maintenance:
        return self._get(Maintenance, "/maintenance")

    def cordon(self, gpus: Gpus | None = None, *, racks: Sequence[str] = (), reason: str) -> Maintenance:
        body = checked(Cordon, gpus=selected(gpus) or [], racks=racks, reason=reason)
        return self._call(Maintenance, "POST", "/cordon", body=body)

    def uncordon(self, gpus: Gpus | None = None, *, racks: Sequence[str] = ()) -> Maintenance:
        body = checked(Uncordon, gpus=selected(gpus) or [], racks=racks)
        return self._call(Maintenance, "POST", "/uncordon", body=body)

    def pause(self, device: str | None = None, *, reason: str, restored: bool = False) -> Maintenance:
        """Stop writing to a rack or subnet, or with none to the whole site. `restored` begins a recovery."""
        body = checked(Pause, device=device, reason=reason, **({"restored": True} if restored else {}))
        return self._call(Maintenance, "POST", "/pause", body=body)

    def resume(self, device: str | None = None, *, force: bool = False, dry_run: bool = False) -> Resumed:
        body = checked(Resume, device=device, force=force)
        return self._call(Resumed, "POST", "/resume", body=body, params={"dry_run": True} if dry_run else {})

    def replace_tray(
        self,
        tenant: str,
        node: str,
        *,
        spare: str | None = None,
        reason: str | None = None,
        abandon: Sequence[str] = (),
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Swap the tenant's GPUs on `node` for a spare's, and cordon it."""
        body = checked(Replacement, node=node, spare=spare, **({} if reason is None else {"reason": reason}))
        return self._change("POST", route("tenants", tenant, "replace"), body, {"abandon": abandon}, **options)

    def confirm_wipe(self, gpus: Gpus = (), *, hosts: Hosts = (), started_at: datetime | None = None) -> Wiped:
        named = {"hosts": hostlist.names(hosts)} if hosts else {}
        body = checked(Wipe, gpus=selected(gpus), started_at=started_at, **named)
        return self._call(Wiped, "POST", "/wiped", body=body)

    def node(self, name: str, *, from_ufm: bool = False) -> Node:
        """Read a node. `from_ufm` gives it the ports that UFM now lists under its name."""
        return self._get(Node, route("nodes", name, *["draft"] * from_ufm))

    def put_node(
        self, node: Node, *, rack: str | None = None, dry_run: bool = False, if_match: str | None = None
    ) -> NodeResult:
        params, headers = {"rack": rack, "dry_run": dry_run}, {"If-Match": if_match}
        return self._call(NodeResult, "PUT", route("nodes", node.name), body=node, params=params, headers=headers)
