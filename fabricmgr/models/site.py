"""The site document: what the devices cannot tell us."""

from collections.abc import Hashable
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from fabricmgr.domain import devices
from fabricmgr.domain.inventory import Mode, PKeyPolicy
from fabricmgr.models.base import Count, Guid, HostName, Input, Name, Output, PKey, Text

MAX_DOCUMENT_BYTES = 64 * 1024 * 1024


def _address(value: str) -> str:
    parts = urlsplit(value.strip())
    if parts.username or parts.password:
        raise ValueError("an address cannot hold credentials: give them in the server's environment")
    if (
        not parts.scheme
        or not parts.hostname
        or parts.port == 0
        or parts.query
        or parts.fragment
        or " " in parts.netloc
    ):
        raise ValueError("write an address as scheme://host:port, such as grpcs://10.0.0.5:9370 or https://ufm")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


Address = Annotated[Text, AfterValidator(_address), Field(json_schema_extra={"format": "uri"})]
CredentialsName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$", max_length=63)]


def _one_of(*allowed: float) -> Any:
    def check(value: float) -> float:
        if value not in allowed:
            choices = {"value": value, "allowed": ", ".join(map(str, allowed))}
            raise PydanticCustomError("not_one_of", "{value} is not one of {allowed}", choices)
        return value

    return AfterValidator(check)


def _is_none(value: object) -> bool:
    """Older clients refuse a field that they do not know, so a newer one is sent only when it is set."""
    return value is None


def _is_empty(value: object) -> bool:
    return not value


Mtu = Annotated[Count, _one_of(2, 4), Field(json_schema_extra={"enum": [2, 4]})]
Rate = Annotated[float, _one_of(*devices.RATES_GBPS)]
ServiceLevel = Annotated[Count, Field(le=15)]
ServicePorts = Annotated[
    list[Guid], Field(max_length=16, description="Its other ports, such as BlueField's.", exclude_if=_is_empty)
]


class Qos(Input):
    mtu_kib: Mtu = devices.Qos().mtu_kib
    rate_gbps: Rate = devices.Qos().rate_gbps
    service_level: ServiceLevel = devices.Qos().service_level

    def value(self) -> devices.Qos:
        return devices.Qos(self.mtu_kib, self.rate_gbps, self.service_level)


class Node(Input):
    name: HostName
    tray: Count | None = None
    chassis: Annotated[Count, Field(ge=1)] | None = None
    hcas: list[Annotated[list[Guid], Field(max_length=8)]] = Field(default=[], max_length=16)
    service_ports: ServicePorts = []


class Host(Input):
    """A node without GPUs, such as a login node."""

    name: HostName
    ports: list[Guid] = Field(min_length=1, max_length=16, description="They go in its tenant's PKey.")
    service_ports: ServicePorts = []


class Service(Input):
    """A PKey that tenants share, such as storage. Its servers are the operator's to put in it, as full members."""

    name: Name
    pkey: PKey


class Device(Input):
    name: Name
    mode: Mode = "observe"
    credentials: CredentialsName | None = None
    server_name: HostName | None = Field(None, description="The name in its certificate, if it is dialled by IP.")


class Subnet(Device):
    url: Address
    pkey_range: list[PKey] = Field(default=["0x100", "0x7ffe"], min_length=2, max_length=2)
    shared_pkeys: list[PKey] = Field(default=[], max_length=128)
    witness: Address | None = Field(
        None, description="A fabricmgr-agent on this fabric, which reads the ports' own tables.", exclude_if=_is_none
    )
    qos: Qos | None = Field(None, description="For each new PKey. 4 KiB, 200 Gb/s, level 0.", exclude_if=_is_none)
    sharp: bool | None = Field(None, description="For each new PKey, from UFM 6.24.", exclude_if=_is_none)
    services: list[Service] = Field(default=[], max_length=32, exclude_if=_is_empty)

    def pkeys_in_common(self) -> list[int]:
        """The PKeys that any tenant's ports may be in."""
        return [int(each, 16) for each in dict.fromkeys([*self.shared_pkeys, *(s.pkey for s in self.services)])]

    @model_validator(mode="after")
    def _range_runs_upward(self) -> Self:
        if int(self.pkey_range[0], 16) > int(self.pkey_range[1], 16):
            raise ValueError("pkey_range must give the lower PKey first")
        return self


class Rack(Device):
    controller: Address | None = Field(None, description="Left out for a group of HGX nodes.")
    multicast_limit: Annotated[Count, Field(multiple_of=4)] | None = Field(
        None, description="Multicast groups for each new partition, in place of its share by size."
    )
    members_by: devices.MembersBy | None = Field(
        None, description="How new NVLink partitions name their GPUs. By location, if not given.", exclude_if=_is_none
    )
    spare_trays: Count | None = Field(None, description="In place of the site's number.", exclude_if=_is_none)
    nodes: list[Node] = []

    @model_validator(mode="after")
    def _nodes_suit_the_rack(self) -> Self:
        for node in self.nodes:
            if self.controller and node.tray is None:
                raise ValueError(f"node {node.name} needs `tray`, the controller's tray index")
            # A forgotten `controller` must not quietly leave a rack's NVLink unfenced.
            if not self.controller and (node.tray is not None or node.chassis is not None):
                raise ValueError(
                    f"{self.name} has trays but no `controller`. Only HGX nodes, without `tray`, have none"
                )
            if not self.controller and not node.hcas:
                raise ValueError(f"HGX node {node.name} needs `hcas`, one entry for each GPU")
        if len({node.chassis is None for node in self.nodes}) > 1:
            raise ValueError(f"give `chassis` for every node of {self.name}, or for none")
        return self


class Site(Input):
    subnets: list[Subnet] = []
    pkey_policy: PKeyPolicy = "spanning"
    share_nodes: bool = True
    require_wipe: bool = Field(False, description="Hold released GPUs until host automation confirms a wipe.")
    park_idle_trays: bool = Field(
        False, description="Give each free tray an NVLink partition of its own.", exclude_if=lambda parks: not parks
    )
    spare_trays: Count = Field(
        0, description="Healthy trays in each rack that only a repair may take.", exclude_if=_is_empty
    )
    repairs_per_hour: Count = Field(
        4, description="Past it, automatic repairs stop until they are resumed.", exclude_if=lambda limit: limit == 4
    )
    tenant_reports_per_day: Count = Field(
        1, description="How many trays a tenant may report as failed.", exclude_if=lambda limit: limit == 1
    )
    racks: list[Rack]
    hosts: list[Host] = Field(default=[], exclude_if=_is_empty)

    def spares_of(self, rack: Rack) -> int:
        return self.spare_trays if rack.spare_trays is None else rack.spare_trays

    def keeps_spares(self) -> bool:
        return any(map(self.spares_of, self.racks))

    @model_validator(mode="after")
    def _nothing_repeats(self) -> Self:
        seen: dict[Hashable, str] = {}

        def once(what: str, place: str, within: str = "") -> None:
            if (key := (what.lower(), within)) in seen:
                raise ValueError(f"{what} appears twice: at {seen[key]} and at {place}")
            seen[key] = place

        for s, subnet in enumerate(self.subnets):
            once(f"device name {subnet.name}", f"subnets[{s}]")
            once(f"address {subnet.url}", f"subnets[{s}]")
            if subnet.witness:
                once(f"address {subnet.witness}", f"subnets[{s}].witness")
            for v, service in enumerate(subnet.services):
                once(f"service {service.name}", f"subnets[{s}].services[{v}]", within=str(s))
                once(f"PKey {service.pkey}", f"subnets[{s}].services[{v}]", within=str(s))
        for h, host in enumerate(self.hosts):
            once(f"node {host.name}", f"hosts[{h}]")
            for guid in (*host.ports, *host.service_ports):
                once(f"GUID {guid}", f"hosts[{h}] ({host.name})")
        for r, rack in enumerate(self.racks):
            once(f"device name {rack.name}", f"racks[{r}]")
            if rack.controller:
                once(f"address {rack.controller}", f"racks[{r}]")
            for n, node in enumerate(rack.nodes):
                place = f"racks[{r}].nodes[{n}] ({node.name})"
                once(f"node {node.name}", place)
                if node.tray is not None:
                    once(f"tray {node.tray}", place, within=f"{r}/{node.chassis}")
                for g, guids in enumerate(node.hcas):
                    for guid in guids:
                        once(f"GUID {guid}", f"{place} hcas[{g}]")
                for guid in node.service_ports:
                    once(f"GUID {guid}", f"{place} service_ports")
        return self


class SiteEdit(Output):
    """A field's old and new value, as text."""

    subject: str = Field(description="Such as `node n1`, `rack r1` or `site`.")
    field: str
    old: str
    new: str


class SiteResult(Output):
    changes: list[str]
    edits: list[SiteEdit] = Field([], description="The values behind the changes to what was there already.")
    warnings: list[str]
    newly_managed: list[str] = Field(description="Racks whose factory default partition this gives leave to delete.")
    default_partitions: list[str] | None = Field(
        None, description="Those of them that have one, or have not been read yet."
    )
    dry_run: bool
