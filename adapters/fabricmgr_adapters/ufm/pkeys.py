"""UFM's PKey records."""

from contextlib import suppress

import msgspec

from fabricmgr.domain.devices import DEFAULT_PKEY, DefaultPKey, Partition, Qos
from fabricmgr_adapters.ufm.wire import guid


class _Member(msgspec.Struct, gc=False):
    guid: str
    membership: str
    index0: bool = False


class _Record(msgspec.Struct):
    guids: list[_Member]
    partition: str = ""
    membership: str | None = None
    qos_conf: object = None
    ip_over_ib: bool = True


class _Reservation(msgspec.Struct):
    pkey: str = ""


class _Qos(msgspec.Struct):
    mtu_limit: int
    rate_limit: float
    service_level: int


class Lists:
    """Parses lists of all PKeys. Any write to UFM has us read one, so only the records that differ are parsed again."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[int, bool, bytes], Partition] = {}

    def parse(self, body: bytes, named: bool) -> list[Partition]:
        records = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        if not records:
            raise ValueError("it lacks even the default PKey")
        known, parsed = self._parsed, {}
        for name, record in records.items():
            if (number := int(name, 16) & 0x7FFF) != DEFAULT_PKEY:
                key = number, named, bytes(record)
                parsed[key] = known.get(key) or _partition(record, number, named)
        self._parsed = parsed
        return list(parsed.values())


def one(body: bytes, number: int, named: bool) -> list[Partition]:
    absent = not msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    return [] if absent else [_partition(body, number, named)]


def default(body: bytes) -> DefaultPKey:
    record = msgspec.json.decode(body, type=_Record)
    full = frozenset(guid(port.guid) for port in record.guids if port.membership.lower() != "limited")
    match (record.membership or "").lower():
        case "limited":
            return DefaultPKey("limited", full)
        case "full" | "both":
            return DefaultPKey("full", full)
    return DefaultPKey(None, full)


def _partition(body: bytes | msgspec.Raw, number: int, named: bool) -> Partition:
    record = msgspec.json.decode(body, type=_Record)
    ports = [(guid(port.guid), port.membership.lower(), port.index0) for port in record.guids]
    return Partition(
        number=number,
        # UFM makes up a name for a PKey that was given none, or whose name it did not keep.
        name=record.partition if named and record.partition != f"api_pkey_{number:#x}" else None,
        members=frozenset(port for port, _, _ in ports),
        misflagged=frozenset(port for port, membership, index0 in ports if membership != "full" or not index0),
        limited=frozenset(port for port, membership, _ in ports if membership == "limited"),
        qos=_qos(record.qos_conf),
        ip_over_ib=record.ip_over_ib,
    )


def with_sharp(body: bytes) -> set[int]:
    """The PKeys that have a SHARP reservation."""
    reservations = msgspec.json.decode(body, type=dict[str, _Reservation])
    return {int(each.pkey, 16) & 0x7FFF for each in reservations.values() if each.pkey}


def qos_fields(qos: Qos) -> dict[str, object]:
    return {"mtu_limit": qos.mtu_kib, "rate_limit": qos.rate_gbps, "service_level": qos.service_level}


def qos_list(body: bytes) -> dict[int, Qos]:
    records = msgspec.json.decode(body, type=dict[str, dict[str, object]])
    return {int(name, 16) & 0x7FFF: qos for name, each in records.items() if (qos := _qos(each.get("qos_conf")))}


def _qos(reported: object) -> Qos | None:
    """A QoS that cannot be read counts as not reported. It must not hide the members, which isolation rests on."""
    with suppress(msgspec.ValidationError):
        qos = msgspec.convert(reported, _Qos, strict=False)
        return Qos(qos.mtu_limit, qos.rate_limit, qos.service_level)
    return None
