"""The command tree, and the flags that many commands share. A command returns its exit status, or None for 0."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Group, Parameter

TENANTS = Group("Tenants", sort_key=1)
FABRIC = Group("The fabric", sort_key=2)
ACCESS = Group("Access", sort_key=3)
SERVER = Group("The server", sort_key=4)

app = App(
    name="fabricmgr",
    help="Share NVL72 racks between tenants. FABRICMGR_URL and FABRICMGR_TOKEN say where the server is.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
site = app.command(App(name="site", help="The racks, nodes and subnets under management.", group=FABRIC))
tenant = app.command(App(name="tenant", help="Create, inspect and delete tenants.", group=TENANTS))
token = app.command(App(name="token", help="Issue and revoke bearer tokens.", group=ACCESS))

Json = Annotated[bool, Parameter(name="--json", help="Print JSON, for scripts.")]
DryRun = Annotated[bool, Parameter(help="Show the plan, and change nothing.")]
Yes = Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask first.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class How:
    """The flags of every command that runs an operation. Take them as `how: How = PLAINLY`."""

    dry_run: DryRun = False
    no_wait: Annotated[bool, Parameter(help="Return as soon as the operation has started.")] = False
    idempotency_key: Annotated[str | None, Parameter(help="A repeat with this key does not run again.")] = None
    if_match: Annotated[str | None, Parameter(help="Refuse unless the tenant still has this ETag.")] = None
    json: Json = False


PLAINLY = How()
Abandon = Annotated[tuple[str, ...], Parameter(help="A rack that is down, to leave regardless.")]


class Failed(Exception):
    """Ends a command with this one line and exit status 1."""
