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
Racks = Annotated[int | None, Parameter(help="This many whole racks, of the server's choice.")]


@app.command(group=TENANTS, help_format=_HELP)
def allocate(
    tenant: str,
    /,
    *gpus: Hostlist,
    count: Annotated[int | None, Parameter(help="This many more GPUs, of the server's choice.")] = None,
    segment: Annotated[int | None, Parameter(help="With --count: how many trays must share a rack.")] = None,
    racks: Racks = None,
    how: How = PLAINLY,
) -> None:
    """Give a tenant more GPUs, all or nothing."""
    one_way(gpus, count, racks)
    _run(
        how,
        lambda client, options: client.allocate(
            tenant, gpus or None, count=count, segment=segment, racks=racks, **options
        ),
    )


@app.command(group=TENANTS, help_format=_HELP)
def release(
    tenant: str,
    /,
    *gpus: Hostlist,
    count: Annotated[int | None, Parameter(help="This many GPUs, of the server's choice.")] = None,
    racks: Racks = None,
    abandon: Abandon = (),
    how: How = PLAINLY,
) -> None:
    """Take GPUs back from a tenant, all or nothing."""
    one_way(gpus, count, racks)
    _run(
        how,
        lambda client, options: client.release(
            tenant, gpus or None, count=count, racks=racks, abandon=abandon, **options
        ),
    )


@app.command(name="set", group=TENANTS, help_format=_HELP)
def set_gpus(
    tenant: str,
    /,
    *gpus: Hostlist,
    none: Annotated[bool, Parameter(help="Release every GPU that it has.")] = False,
    abandon: Abandon = (),
    how: How = PLAINLY,
) -> None:
    """Leave a tenant with exactly these GPUs, adding and removing in one operation."""
    # An empty shell variable must not cost a tenant everything it has.
    if bool(gpus) == none:
        raise Failed("Either name the GPUs that the tenant is to have, or give --none to release them all.")
    _run(how, lambda client, options: client.set_gpus(tenant, gpus, abandon=abandon, **options))


def _run(how: How, change: Callable[["Client", "ChangeOptions"], "Operation | None"]) -> None:
    from fabricmgr.cli import changes
    from fabricmgr.client import Client

    with Client() as client:
        changes.run(how, lambda options: change(client, options))


def one_way(gpus: tuple[str, ...], count: int | None, racks: int | None) -> None:
    if bool(gpus) + (count is not None) + (racks is not None) != 1:
        raise Failed("Either name the GPUs, as in 'r00-n[01-04]' or r01-n01:0-2, or give --count or --racks.")
