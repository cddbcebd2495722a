"""What the simulator is started with. Each field is a flag."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from cyclopts import Parameter
from pydantic import BaseModel, ConfigDict, Field, FilePath, model_validator

TcpPort = Annotated[int, Field(ge=0, le=65_535)]
SHAPE = ("racks", "model", "gpu", "planes", "subnets", "hgx_nodes", "hgx_group_size", "preset", "host_names")


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    racks: Annotated[int, Field(ge=0, le=5_000)] | None = None
    """NVLink domains, each with a controller: 2, or none on a site with HGX nodes."""
    model: Literal["nvl72", "nvl36", "nvl36x2"] = "nvl72"
    """The shape of each domain."""
    gpu: Literal["gb200", "gb300"] = "gb200"
    """GB200 trays have NDR adapters, GB300 trays XDR."""
    planes: Annotated[int, Field(ge=1, le=2)] = 1
    """InfiniBand ports per GPU."""
    subnets: Annotated[int, Field(ge=0, le=2)] = 1
    """UFMs. Two need two planes."""
    hgx_nodes: Annotated[int, Field(ge=0, le=50_000)] = 0
    """Nodes of eight GPUs with no controller."""
    hgx_group_size: Annotated[int, Field(ge=1, le=32)] = 32
    """HGX nodes that share their leaf switches."""
    preset: Literal["hgx500"] | None = None
    """500 HGX nodes on a three-tier fat-tree."""
    host_names: FilePath | None = None
    """A file of your own names for the nodes, in order: names or ranges such as dgx[01-18], and - to skip one."""
    fabric: Path | None = None
    """Run real OpenSM and the agent on this ibnetdiscover capture, with its racks. `sample` is a small made-up one."""
    subnet_manager: Literal["opensm", "ufm"] = "opensm"
    """With --fabric: the agent drives OpenSM, or a simulated UFM does and the agent is its witness."""
    default_partition: Literal["location", "uid", "none"] = "location"
    """The type of the factory default partition."""
    seed: int = 0
    """Equal seeds give equal UIDs and GUIDs."""
    shared_pkeys: tuple[str, ...] = ()
    """PKeys, such as 0x10, that any tenant's ports may be in."""
    owner_pattern: re.Pattern[str] = re.compile(r"fm_(.+)_[^_]+")
    """Matches the whole name of a partition or PKey; its first group is the tenant."""

    @property
    def hgx_count(self) -> int:
        return 500 if self.preset else self.hgx_nodes

    @property
    def rack_count(self) -> int:
        return (0 if self.hgx_count else 2) if self.racks is None else self.racks

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.fabric and (clash := [name for name in SHAPE if name in self.model_fields_set]):
            raise ValueError(f"--fabric takes the hardware from its capture; leave out --{clash[0].replace('_', '-')}")
        if not self.fabric and "subnet_manager" in self.model_fields_set:
            raise ValueError("--subnet-manager needs --fabric")
        if self.subnets > self.planes:
            raise ValueError("--subnets 2 needs --planes 2")
        if self.preset and self.hgx_nodes:
            raise ValueError("give --preset or --hgx-nodes, not both")
        if not self.owner_pattern.groups:
            raise ValueError("--owner-pattern needs a group that captures the tenant")
        for pkey in self.shared_pkeys:
            if not re.fullmatch(r"0x[0-7]?[0-9a-f]{1,3}", pkey, re.IGNORECASE):
                raise ValueError(f"--shared-pkeys: {pkey!r} is not a PKey such as 0x10")
        return self


class Network(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on."""
    advertise: str | None = None
    """The host name in the site document, if it is not that address."""
    control_port: TcpPort = 0
    """The control API's port; 0 takes a free one."""
    ufm_port: TcpPort = 0
    """The first UFM's port; a second takes the next."""
    rack_port: TcpPort = 0
    """The first controller's port; the others follow it."""
    agent_port: TcpPort = 0
    """The agent's port, with --fabric."""
    agent_token: Annotated[str | None, Parameter(env_var="FABRICMGR_AGENT_TOKEN")] = None
    """For the agent. The same as UFM's unless given."""
    ufm_token: Annotated[str | None, Parameter(env_var="FABRICMGR_UFM_TOKEN")] = None
    """For UFM and the control API. Random unless given."""
    ufm_token_file: Annotated[FilePath | None, Parameter(env_var="FABRICMGR_UFM_TOKEN_FILE")] = None
    """A file that holds the token."""
    ufm_username: Annotated[str, Parameter(env_var="FABRICMGR_UFM_USERNAME")] = "admin"
    """For UFM's basic authentication."""
    ufm_password: Annotated[str | None, Parameter(env_var="FABRICMGR_UFM_PASSWORD")] = None
    """Random unless given."""
    ufm_cert_file: FilePath | None = None
    """Serve UFM over TLS."""
    ufm_key_file: FilePath | None = None
    """The key of that certificate."""
    nvlink_username: Annotated[str | None, Parameter(env_var="FABRICMGR_NVLINK_USERNAME")] = None
    """Make the controllers demand a user and password."""
    nvlink_password: Annotated[str | None, Parameter(env_var="FABRICMGR_NVLINK_PASSWORD")] = None
    """That user's password."""
    nvlink_cert_file: FilePath | None = None
    """Serve the controllers over TLS."""
    nvlink_key_file: FilePath | None = None
    """The key of that certificate."""
    nvlink_client_ca_file: FilePath | None = None
    """Demand client certificates signed by this authority."""

    @model_validator(mode="after")
    def _comes_in_pairs(self) -> Self:
        pairs = [
            ("ufm_cert_file", "ufm_key_file"),
            ("nvlink_cert_file", "nvlink_key_file"),
            ("nvlink_username", "nvlink_password"),
        ]
        for given, needed in [*pairs, *(pair[::-1] for pair in pairs), ("nvlink_client_ca_file", "nvlink_cert_file")]:
            if getattr(self, given) and not getattr(self, needed):
                raise ValueError(f"--{given} needs --{needed}".replace("_", "-"))
        return self


class Output(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    site_out: Path | None = None
    """Write the site document here once everything listens: YAML, or JSON for a .json name."""
    info_out: Path | None = None
    """Then write the control API's address and the credentials here, as JSON."""
    exit_with_stdin: bool = False
    """Exit when standard input closes."""
