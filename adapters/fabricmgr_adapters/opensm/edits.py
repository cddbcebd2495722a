"""What each write does to our entries, and the writes that are refused."""

from collections.abc import Set
from typing import assert_never

from msgspec.structs import replace

from fabricmgr.domain.devices import Qos, Refused
from fabricmgr_adapters.agent.wire import Edit, Entry
from fabricmgr_adapters.opensm.layout import MTU_CODES, RATE_CODES, Entries, Layout
from fabricmgr_adapters.opensm.syntax import EVERY_HOST


def apply(edit: Edit, layout: Layout, spare_key: int) -> Entries:
    """Our entries after the edit. Making an edit twice is the same as making it once."""
    asked, entries = edit.entry, dict(layout.entries)
    key, present = asked.key, layout.entries.get(asked.key)
    theirs = [definition for definition in layout.theirs if definition.key == key]
    match edit.verb:
        case "create" | "add" if asked.limited:
            check_entry(asked, spare_key)
            if present and not present.limited:
                raise Refused(f"PKey {key:#x} is a tenant's own")
            if full := [port for port in sorted(asked.ports) if key in layout.allowed(port).full]:
                raise Refused(f"the administrator's lines make {full[0]} a full member of PKey {key:#x}")
            entries[key] = replace(asked, ports=asked.ports | (present.ports if present else frozenset()), qos=None)
        case "create" | "add":
            check_entry(asked, spare_key)
            if theirs and not present:
                raise Refused(f"PKey {key:#x} is defined in the administrator's lines, which are never changed")
            if present and present.name != asked.name and (edit.verb == "create" or present.limited):
                raise Refused(f"PKey {key:#x} is in use under another name")
            _check_free(asked.ports - (present.ports if present else frozenset()), layout)
            entries[key] = replace(present, ports=present.ports | asked.ports) if present else asked
        case "remove" | "delete":
            listed = {port for definition in theirs for port, _ in definition.members}
            if theirs and (edit.verb == "delete" or EVERY_HOST in listed or listed & asked.ports):
                raise Refused(
                    f"the administrator's lines put ports in PKey {key:#x}; take them out of the file by hand"
                )
            if present and asked.name not in (None, present.name):
                raise Refused(f"PKey {key:#x} is in use under another name")
            if present and edit.verb == "remove" and not (present.limited and present.ports <= asked.ports):
                entries[key] = replace(present, ports=present.ports - asked.ports)
            else:
                entries.pop(key, None)
        case "set_qos":
            check_entry(asked, spare_key)
            if not present or present.limited:
                raise Refused(f"PKey {key:#x} is not among fabricmgr's entries")
            entries[key] = replace(present, qos=asked.qos)
        case _:
            assert_never(edit.verb)
    return entries


def check_entry(entry: Entry, spare_key: int) -> None:
    if entry.key == spare_key:
        raise Refused(f"PKey {spare_key:#x} is the agent's spare; keep it out of `pkey_range`, or set --spare-pkey")
    if entry.qos and not _can_be_written(entry.qos):
        raise Refused("OpenSM has no code for that MTU, rate or service level")


def _can_be_written(qos: Qos) -> bool:
    return qos.mtu_kib in MTU_CODES and qos.rate_gbps in RATE_CODES and 0 <= qos.service_level <= 15


def _check_free(ports: Set[str], layout: Layout) -> None:
    """OpenSM would put a port in two PKeys, or give slot 0 to either of two, without a word."""
    for port in sorted(ports):
        for other in layout.keys_of(port):
            raise Refused(f"{port} is in PKey {other:#x}")
    for definition in layout.theirs:
        listed = {port for port, _ in definition.members} if definition.index0 else set()
        if taken := ports if EVERY_HOST in listed else listed & ports:
            raise Refused(f"the administrator's PKey {definition.key:#x} takes slot 0 of {min(taken)} with indx0")
