"""Find drivers by entry point. Each is named after the scheme of the addresses that it serves."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import Literal, TypeAlias, cast
from urllib.parse import urlsplit

from fabricmgr.domain.devices import Device, Endpoint, Refused
from fabricmgr.domain.inventory import DeviceKind, DeviceRecord

DriverKind: TypeAlias = DeviceKind | Literal["witness"]

_GROUPS = {"rack": "fabricmgr.controllers", "subnet": "fabricmgr.subnets", "witness": "fabricmgr.witnesses"}


@cache
def schemes(kind: DriverKind) -> list[str]:
    return sorted(entry_points(group=_GROUPS[kind]).names)


@cache
def driver_class(kind: DriverKind, scheme: str) -> Callable[[Endpoint], Device]:
    if scheme not in schemes(kind):
        raise Refused(f"no driver is installed for {scheme}:// addresses")
    return cast(Callable[[Endpoint], Device], entry_points(group=_GROUPS[kind])[scheme].load())


def is_own_witness(address: str | None) -> bool:
    """Whether the driver of a subnet at this address reads the ports' tables itself, as OpenSM's does."""
    scheme = urlsplit(address or "").scheme
    # These two mean UFM in a subnet's address, and an agent only in a witness's.
    return scheme not in ("http", "https") and scheme in schemes("witness")


def has_witness(device: DeviceRecord) -> bool:
    return device.kind == "subnet" and bool(device.witness or is_own_witness(device.address))
