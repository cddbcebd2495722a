"""Changing which GPUs a tenant has. Help is answered without importing the client."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Final

from cyclopts import Parameter

from fabricmgr.cli.app import PLAINLY, TENANTS, Abandon, Failed, How, app

if TYPE_CHECKING:
    from fabricmgr.client import Client
    from fabricmgr.client.operations import ChangeOptions
    from fabricmgr.models.tenants import Operation

_HELP: Final = "plaintext"  # the Markdown parser is slow to import
Hostlist = Annotated[str, Parameter(help="Nodes, with some of their GPUs after a colon: 'r00-n[01-04]' r01-n01:0-2")]
Hosts = Annotated[tuple[str, ...], Parameter(help="Nodes without GPUs: 'login[1-2]'. Repeat it for more.")]
Racks = Annotated[int | None, Parameter(help="This many whole racks, of the server's choice.")]


@app.command(group=TENANTS, help_format=_HELP)
def allocate(
    tenant: str,
    /,
    *gpus: Hostlist,
    count: Annotated[int | None, Parameter(help="This many more GPUs, of the server's choice.")] = None,
    segment: Annotated[int | None, Parameter(help="With --count: how many trays must share a rack.")] = None,
    racks: Racks = None,
    group: Annotated[str | None, Parameter(help="Put or move the GPUs in this group. '' means no group.")] = None,
    hosts: Hosts = (),
    how: How = PLAINLY,
) -> None:
    """Give a tenant more GPUs or hosts, all or nothing."""
    one_way(gpus, count, racks, optional=bool(hosts))
    _run(
        how,
        lambda client, options: client.allocate(
            tenant, gpus or None, count=count, segment=segment, racks=racks, group=group, hosts=hosts or None, **options
        ),
    )


@app.command(group=TENANTS, help_format=_HELP)
def release(
    tenant: str,
    /,
    *gpus: Hostlist,
    count: Annotated[int | None, Parameter(help="This many GPUs, of the server's choice.")] = None,
    racks: Racks = None,
    group: Annotated[str | None, Parameter(help="With --count: take them from this group.")] = None,
    hosts: Hosts = (),
    abandon: Abandon = (),
    how: How = PLAINLY,
) -> None:
    """Take GPUs or hosts back from a tenant, all or nothing."""
    one_way(gpus, count, racks, optional=bool(hosts))
    _run(
        how,
        lambda client, options: client.release(
            tenant, gpus or None, count=count, racks=racks, group=group, hosts=hosts or None, abandon=abandon, **options
        ),
    )


@app.command(name="set", group=TENANTS, help_format=_HELP)
def set_gpus(
    tenant: str,
    /,
    *gpus: Hostlist,
    group: Annotated[tuple[str, ...], Parameter(help="NAME=HOSTLIST: a group's GPUs. Repeat it for more.")] = (),
    hosts: Annotated[tuple[str, ...], Parameter(help="All its nodes without GPUs. Left out, they stay.")] = (),
    none: Annotated[bool, Parameter(help="Release every GPU that it has.")] = False,
    abandon: Abandon = (),
    how: How = PLAINLY,
) -> None:
    """Leave a tenant with exactly these GPUs, adding and removing in one operation."""
    # An empty shell variable must not cost a tenant everything it has.
    if bool(gpus or group) == none:
        raise Failed("Either name the GPUs that the tenant is to have, or give --none to release them all.")
    groups: dict[str, list[str]] = {}
    for name, equals, members in (each.partition("=") for each in group):
        if not (name and equals):
            raise Failed("--group takes NAME=HOSTLIST here, as in 'train=r00-n[01-04]'.")
        groups.setdefault(name, []).append(members)
    _run(
        how,
        lambda client, options: client.set_gpus(
            tenant, gpus, groups=groups, hosts=hosts or None, abandon=abandon, **options
        ),
    )


def _run(how: How, change: Callable[["Client", "ChangeOptions"], "Operation | None"]) -> None:
    from fabricmgr.cli import changes
    from fabricmgr.client import Client

    with Client() as client:
        changes.run(how, lambda options: change(client, options))


def one_way(gpus: tuple[str, ...], count: int | None, racks: int | None, *, optional: bool = False) -> None:
    ways = bool(gpus) + (count is not None) + (racks is not None)
    if ways > 1 or not (ways or optional):
        raise Failed("Either name the GPUs, as in 'r00-n[01-04]' or r01-n01:0-2, or give --count or --racks.")
