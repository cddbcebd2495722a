"""One subnet's UFM as a `SubnetManager`."""

import hashlib
import re
import time
from collections.abc import AsyncGenerator, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial

import msgspec

from fabricmgr.domain.devices import (
    DEFAULT_PKEY,
    Cause,
    Change,
    DefaultPKey,
    DeviceError,
    Endpoint,
    Link,
    Listing,
    Member,
    Partition,
    PortReading,
    Qos,
    Refused,
    SubnetSurvey,
    Temporary,
)
from fabricmgr.domain.dialects import Answer
from fabricmgr_adapters.ufm import dialect, fabric, hardening, pkeys
from fabricmgr_adapters.ufm.rest import Rest, is_json
from fabricmgr_adapters.ufm.watch import NOT_OFFERED, watch
from fabricmgr_adapters.ufm.wire import guid, parse

_NAMES_SINCE = (6, 22)
_SHARP_SINCE = (6, 24)  # Before it, reservations are made by hand and do not follow PKeys.
_VERSION_TTL_S = 60
_HOST_PORTS = "/resources/ports?sys_type=Computer"
_SWITCHES = "/resources/systems?type=switch"
_LINKS = "/resources/links?page_number=1&rpp=10000000"  # as one huge page, because the unpaged call has had a bug


class Ufm:
    removal_limit = 200  # The GUIDs go in the path, and Apache takes a request line of 8190 bytes.

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._rest = Rest(endpoint)
        self._version = _Version("")
        self._version_expires = 0.0
        self._lists = pkeys.Lists()
        self._ports: tuple[bytes, Sequence[PortReading]] = b"", ()  # with the digest of their reply
        self._survey: SubnetSurvey | None = None

    async def partitions(self, number: int | None = None) -> Listing:
        named = await self._stores_names()
        if number is not None and number != DEFAULT_PKEY:
            response = await self._rest.get(f"{_path(number)}?guids_data=true&qos_conf=true", allow=(404,))
            if response.is_success:
                return Listing(await parse("a PKey", partial(pkeys.one, number=number, named=named), response.content))
            if is_json(response):
                return Listing([])
            # This 404 may be a proxy's, which says nothing about the PKey. The whole list settles it.
        response = await self._rest.get("/resources/pkeys?guids_data=true")
        return Listing(await parse("the PKeys", partial(self._lists.parse, named=named), response.content))

    async def create(self, partition: Partition) -> None:
        await self._post(partition, partition.members)

    async def create_named(self, partition: Partition) -> None:
        await self._post(partition, partition.members, force_name=True)

    async def add(self, partition: Partition, members: Set[Member]) -> None:
        if members:
            await self._post(partition, members)

    async def add_limited(self, partition: Partition, members: Set[Member]) -> None:
        # A flag left out takes UFM's default, so the PKey's own are repeated as they were read.
        body = {"pkey": _pkey(partition.number), "guids": _bare(members), "membership": "limited", "index0": False}
        settings = {"ip_over_ib": partition.ip_over_ib, **(pkeys.qos_fields(partition.qos) if partition.qos else {})}
        await self._rest.send("POST", "/resources/pkeys/", self._deadline(), {**body, **settings})

    async def remove(self, partition: Partition, members: Set[Member]) -> None:
        if not members:
            return
        if len(members) > self.removal_limit:
            raise Refused(f"one call can remove at most {self.removal_limit} ports, not {len(members)}")
        path = f"{_path(partition.number)}/guids/{','.join(_bare(members))}"
        response = await self._rest.send("DELETE", path, self._deadline(), allow=(400, 404))
        if response.is_success:
            return
        # Some versions answer so for a port that has already left. Only a reading tells that from a refusal.
        refusal = self._rest.failure(response)
        all_there = False
        with suppress(DeviceError):
            listing = await self.partitions(partition.number)
            all_there = any(now.number == partition.number and members <= now.members for now in listing.partitions)
        if all_there:
            raise refusal
        raise Temporary(f"a port may already have left the PKey: {refusal}", cause=Cause.ALREADY_SO)

    async def delete(self, partition: Partition) -> None:
        await self._rest.send("DELETE", _path(partition.number), self._deadline(), allow=(404,))

    async def set_qos(self, partition: Partition, qos: Qos) -> None:
        body = {"pkey": _pkey(partition.number), **pkeys.qos_fields(qos)}
        await self._rest.send("PUT", "/resources/pkeys/qos_conf", self._deadline(), body)

    async def qos(self) -> Mapping[int, Qos]:
        # UFM's list gives members or QoS, but not both at once.
        response = await self._rest.get("/resources/pkeys?qos_conf=true")
        return await parse("the PKeys' QoS", pkeys.qos_list, response.content)

    async def sharp(self, partition: Partition) -> bool:
        response = await self._rest.get("/app/sharp/allocate_resources")
        return partition.number in await parse("the SHARP reservations", pkeys.with_sharp, response.content)

    async def set_sharp(self, partition: Partition, on: bool) -> None:
        body = {"action": "enable" if on else "disable"}
        await self._rest.send("PUT", f"{_path(partition.number)}/sharp-reservation", self._deadline(), body)

    async def survey(self) -> SubnetSurvey:
        await self._read_version()
        ports = await parse("the ports", self._parse_ports, (await self._rest.get(_HOST_PORTS)).content)
        if not ports:
            raise Temporary("UFM has not discovered any hosts")
        if self._survey is None or self._survey.ports is not ports or self._survey.version != self._version.text:
            self._survey = SubnetSurvey(self._version.text, ports, self._version.numbers >= _SHARP_SINCE)
        return self._survey

    async def links(self) -> Sequence[Link]:
        paths = (_LINKS, _SWITCHES, _HOST_PORTS)
        return await parse("the links", fabric.links, *[(await self._rest.get(path)).content for path in paths])

    async def default_pkey(self) -> DefaultPKey:
        response = await self._rest.get(f"/resources/pkeys/{DEFAULT_PKEY:#x}?guids_data=true")
        return await parse("the default PKey", pkeys.default, response.content)

    async def hardening(self) -> Mapping[str, bool | None]:
        response = await self._rest.get("/app/smconf", allow=NOT_OFFERED)
        return await parse("its settings", hardening.verdicts, response.content if response.is_success else b"{}")

    def changes(self) -> AsyncGenerator[Change, None]:
        return watch(self._rest, self._endpoint.heartbeat_s)

    async def dialect(self, unused: int) -> Mapping[str, Answer]:
        return await dialect.ask(self._rest, _path(unused), _LINKS, _SWITCHES)

    async def close(self) -> None:
        await self._rest.close()

    def _parse_ports(self, body: bytes) -> Sequence[PortReading]:
        """Parse UFM's list of ports. A reply that has not changed is skipped, and gives the same object."""
        digest, (last_digest, last) = hashlib.sha256(body).digest(), self._ports
        if digest == last_digest:
            return last
        ports = fabric.ports(body)
        self._ports = digest, last if ports == last else ports
        return self._ports[1]

    async def _post(self, partition: Partition, members: Set[Member], *, force_name: bool = False) -> None:
        deadline = self._deadline()
        # A flag left out takes UFM's default, for ports that were already members too.
        body: dict[str, object] = {"pkey": _pkey(partition.number), "index0": True, "ip_over_ib": True}
        if members:
            body |= {"guids": _bare(members), "membership": "full"}
        # A later change of QoS may need UFM to restart, so a new PKey gets it at once. An add repeats what was read.
        if partition.qos:
            body |= pkeys.qos_fields(partition.qos)
        # A PKey that was adopted can have a name that the API would not take back.
        if re.fullmatch("[A-Za-z0-9_]+", partition.name or "") and (force_name or await self._stores_names()):
            body["partition_name"] = partition.name
        await self._rest.send("POST", "/resources/pkeys/" if members else "/resources/pkeys/add", deadline, body)

    async def _stores_names(self) -> bool:
        if time.monotonic() >= self._version_expires:
            await self._read_version()
        return self._version.numbers >= _NAMES_SINCE

    async def _read_version(self) -> None:
        response = await self._rest.get("/app/ufm_version", allow=(404,))
        if not response.is_success:
            raise Refused("there is no UFM at this address (HTTP 404 for its version); check the host and path")
        self._version = await parse("its version", _Version.read, response.content)
        self._version_expires = time.monotonic() + _VERSION_TTL_S

    def _deadline(self) -> float:
        return time.monotonic() + self._endpoint.write_timeout_s


class _Version(msgspec.Struct):
    text: str = msgspec.field(name="ufm_release_version")

    @classmethod
    def read(cls, body: bytes) -> "_Version":
        version = msgspec.json.decode(body, type=cls)
        if len(version.numbers) < 2:
            raise ValueError("it is not a version number")
        return version

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.text)))


def _pkey(number: int) -> str:
    if not 0 < number < DEFAULT_PKEY:
        raise Refused(f"a tenant's PKey must be 0x1 to 0x7ffe, not {number:#x}")
    return f"{number:#x}"


def _path(number: int) -> str:
    return f"/resources/pkeys/{_pkey(number)}"


def _bare(members: Set[Member]) -> list[str]:
    try:
        return sorted(guid(member).removeprefix("0x") for member in members)
    except ValueError as error:
        raise Refused(str(error)) from None
