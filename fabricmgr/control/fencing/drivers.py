"""Find drivers by entry point. Each is named after the scheme of the addresses that it serves."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import cast

from fabricmgr.domain.devices import Device, Endpoint, Refused
from fabricmgr.domain.inventory import DeviceKind

_GROUPS = {"rack": "fabricmgr.controllers", "subnet": "fabricmgr.subnets"}


@cache
def schemes(kind: DeviceKind) -> list[str]:
    return sorted(entry_points(group=_GROUPS[kind]).names)


@cache
def driver_class(kind: DeviceKind, scheme: str) -> Callable[[Endpoint], Device]:
    if scheme not in schemes(kind):
        raise Refused(f"no driver is installed for {scheme}:// addresses")
    return cast(Callable[[Endpoint], Device], entry_points(group=_GROUPS[kind])[scheme].load())
