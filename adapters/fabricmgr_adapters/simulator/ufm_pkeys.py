"""UFM's spelling of PKeys, in requests and replies."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.device import Refusal
from fabricmgr_adapters.simulator.isolation import DEFAULT_PKEY
from fabricmgr_adapters.simulator.journal import Call
from fabricmgr_adapters.simulator.subnet import DEFAULT_QOS, Change, Member, Membership, PKey, Subnet

RATE_LIMITS = (2.5, 5, 10, 14, 20, 25, 30, 40, 56, 60, 80, 100, 112, 120, 168, 200, 300)


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    pkey: str
    guids: list[str] = []
    index0: bool = False
    ip_over_ib: bool = True
    membership: Membership | None = None
    memberships: list[Membership] = []
    partition_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")] | None = None
    mtu_limit: Literal[2, 4] = 2
    service_level: Annotated[int, Field(ge=0, le=15)] = 0
    rate_limit: float = 2.5


def parse_pkey(text: str) -> int:
    if not (re.fullmatch(r"0x[0-9a-f]{1,4}", text, re.IGNORECASE) and 0 < int(text, 16) <= DEFAULT_PKEY):
        raise Refusal(400, f"Invalid PKey {text!r}")
    return int(text, 16)


def parse_guid(text: str) -> int:
    if not re.fullmatch(r"(0x)?0{0,2}[0-9a-f]{16}", text, re.IGNORECASE):
        raise Refusal(400, f"Invalid GUID {text!r}")
    return int(text, 16)


def parse_change(call: Call, content: bytes, behaviour: Behaviour) -> Change:
    try:
        body = Body.model_validate_json(content)
    except ValidationError as error:
        raise Refusal(400, "; ".join(f"{item['loc']}: {item['msg']}" for item in error.errors())) from None
    if bool(body.guids) != (call in ("add", "replace", "remove")):
        raise Refusal(400, "This call takes no guids" if body.guids else "guids is required")
    if body.memberships and (body.membership or len(body.memberships) != len(body.guids)):
        raise Refusal(400, "memberships takes one entry per GUID, and excludes membership")
    if body.rate_limit not in RATE_LIMITS:
        raise Refusal(400, "Invalid rate_limit")
    takes_names = behaviour.ufm_at_least(6, 22)
    if body.partition_name and not takes_names and behaviour.early_partition_name == "400":
        raise Refusal(400, "Unknown attribute partition_name")
    memberships = body.memberships if call == "replace" else []
    members = [
        Member(parse_guid(guid), body.index0, membership)
        for guid, membership in zip(
            body.guids, memberships or [body.membership or "full"] * len(body.guids), strict=True
        )
    ]
    qos = body.model_dump(include=set(DEFAULT_QOS), exclude_unset=True)
    if call == "add" and behaviour.qos_on_add == "ignore":
        qos = {}
    name = body.partition_name if takes_names else None
    return Change(call, parse_pkey(body.pkey), members, name, body.ip_over_ib, qos)


class SharpBody(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    action: Literal["enable", "disable"]


def parse_sharp(pkey: str, content: bytes, behaviour: Behaviour) -> Change:
    if not behaviour.ufm_at_least(6, 24):
        raise Refusal(404, "The requested URL was not found")
    try:
        return Change("sharp", parse_pkey(pkey), sharp=SharpBody.model_validate_json(content).action == "enable")
    except ValidationError:
        raise Refusal(400, "action must be enable or disable") from None


def sharp_reservations(subnet: Subnet, _: object) -> object:
    return {
        f"{number:#x}": {"pkey": f"{number:#x}", "guids": [f"{guid:#018x}" for guid in pkey.members]}
        for number, pkey in subnet.visible().items()
        if pkey.sharp and pkey.members and number != DEFAULT_PKEY and subnet.behaviour.ufm_at_least(6, 24)
    }


def listing(subnet: Subnet, query: Mapping[str, str]) -> object:
    with_qos = query.get("qos_conf") == "true"
    with_guids = query.get("guids_data") == "true" and not with_qos  # On the list, UFM honours one flag only.
    if not (with_qos or with_guids):
        return [f"{number:#x}" for number in subnet.visible()]
    return {
        f"{number:#x}": _record(number, pkey, subnet.behaviour, with_guids, with_qos)
        for number, pkey in subnet.visible().items()
    }


def one(subnet: Subnet, query: Mapping[str, str]) -> object:
    number = parse_pkey(query["pkey"])
    if pkey := subnet.visible().get(number):
        flags = query.get("guids_data") == "true", query.get("qos_conf") == "true"
        return _record(number, pkey, subnet.behaviour, *flags)
    if subnet.behaviour.absent_pkey == "404":
        raise Refusal(404, f"PKey {number:#x} does not exist")
    return {}


def last_updated(subnet: Subnet, _: object) -> object:
    formats = {"seconds": "%a %b %e %H:%M:%S UTC %Y", "microseconds": "%Y-%m-%d %H:%M:%S.%f"}
    pattern = formats.get(subnet.behaviour.last_updated)
    return {"last_updated": subnet.updated_at.strftime(pattern) if subnet.updated_at and pattern else None}


def _record(number: int, pkey: PKey, behaviour: Behaviour, with_guids: bool, with_qos: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"partition": pkey.name, "ip_over_ib": pkey.ip_over_ib}
    if with_qos:
        record["qos_conf"] = pkey.qos
    if with_guids:
        record["guids"] = pkey.listed
        if number == DEFAULT_PKEY and behaviour.ufm_at_least(6, 19) and behaviour.default_membership != "unreported":
            record |= {"index0": False, "membership": behaviour.default_membership}
    return record
