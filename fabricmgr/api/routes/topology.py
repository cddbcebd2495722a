"""Room for placement, topology for schedulers, and the switch fabric with its cabling."""

import json
import re
from typing import Annotated

from litestar import Response, get, post, put
from litestar.di import NamedDependency, Provide
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, HeaderParameter, QueryParameter, SkipValidation

from fabricmgr.api.call import Call, needs
from fabricmgr.api.openapi import GivesTopology, TakesFile
from fabricmgr.api.visits import BULKY
from fabricmgr.control.evidence import topology
from fabricmgr.control.evidence.topology import Document
from fabricmgr.control.site import cabling
from fabricmgr.domain.access import Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.site import MAX_DOCUMENT_BYTES
from fabricmgr.models.topology import WARNING_HEADER, CablingReport, SwitchFabric
from fabricmgr.topology.formats import FORMATS
from fabricmgr.topology.view import Options

TAGS = ["topology"]
SUBNET = "/subnets/{name:str}"
UNCHANGED = {304: ResponseSpec(None, description="The ETag still holds.")}

FormatName = Annotated[str, QueryParameter(description=f"One of {', '.join(FORMATS)}.", max_length=63)]
IfNoneMatch = Annotated[str, HeaderParameter(name="If-None-Match", description="An ETag: 304 if it still holds.")]
Rendering = NamedDependency[SkipValidation[Options]]


async def _rendering(
    slurm_version: Annotated[str | None, QueryParameter(description="Such as 25.05.", max_length=63)] = None,
    block_sizes: Annotated[str | None, QueryParameter(description="Slurm's BlockSizes, such as 18,36.")] = None,
    namespace: Annotated[str | None, QueryParameter(description="For slinky and nfd.", max_length=63)] = None,
    node: Annotated[str | None, QueryParameter(description="For imex: the node that reads it.", max_length=253)] = None,
) -> Options:
    if block_sizes and not re.fullmatch(r" *[0-9]{1,9}( *, *[0-9]{1,9}){0,15} *", block_sizes):
        raise Rejected(
            "invalid_request", ForAnyone("block_sizes: give whole numbers with commas between them, such as 18,36.")
        )
    return Options(
        slurm_version, [int(size) for size in block_sizes.split(",")] if block_sizes else (), namespace, node
    )


RENDERING = {"rendering": Provide(_rendering)}


@get(
    "/tenants/{name:str}/topology",
    opt=needs(Right.READ_OWN),
    tags=TAGS,
    dependencies=RENDERING,
    responses=UNCHANGED,
    operation_class=GivesTopology,
)
async def get_tenant_topology(
    request: Call, name: FromPath[str], rendering: Rendering, format: FormatName = "graph", held: IfNoneMatch = ""
) -> Response[str]:
    """The tenant's nodes, as the file that its scheduler reads."""
    return _file(await topology.render(request.plane.database, request.caller, name, format, rendering), held)


@get(
    "/topology",
    opt=needs(Right.READ_ALL),
    tags=TAGS,
    dependencies=RENDERING,
    responses=UNCHANGED,
    operation_class=GivesTopology,
)
async def get_site_topology(
    request: Call, rendering: Rendering, format: FormatName = "graph", held: IfNoneMatch = ""
) -> Response[str]:
    """Every node of the site, in the same formats."""
    return _file(await topology.render(request.plane.database, request.caller, None, format, rendering), held)


@get(f"{SUBNET}/switches", opt=needs(Right.READ_ALL) | BULKY, tags=TAGS)
async def get_switches(request: Call, name: FromPath[str]) -> SwitchFabric:
    """Each switch with its tier, its group and its hosts' ports."""
    return await cabling.describe(request.plane.database, name)


@put(
    f"{SUBNET}/ibnetdiscover",
    opt=needs(Right.ADMINISTER) | BULKY,
    tags=TAGS,
    request_max_body_size=MAX_DOCUMENT_BYTES,
    operation_class=TakesFile,
)
async def upload_ibnetdiscover(request: Call, name: FromPath[str]) -> SwitchFabric:
    """Take the subnet's links from the body, which is ibnetdiscover's output, until UFM reports a change."""
    return await cabling.upload(request.plane.database, name, await request.content(), request.caller.name)


@get(f"{SUBNET}/cabling", opt=needs(Right.READ_ALL) | BULKY, tags=TAGS, media_type="text/csv")
async def get_cabling(request: Call, name: FromPath[str]) -> str:
    """The links as they are, as a cabling plan."""
    return await cabling.plan_of(request.plane.database, name)


@post(
    f"{SUBNET}/cabling/check",
    opt=needs(Right.READ_ALL) | BULKY,
    tags=TAGS,
    status_code=200,
    request_max_body_size=MAX_DOCUMENT_BYTES,
    operation_class=TakesFile,
)
async def check_cabling(request: Call, name: FromPath[str]) -> CablingReport:
    """Compare the links with the body, which is a cabling plan in CSV. Changes nothing."""
    return await cabling.check(request.plane.database, name, await request.content())


def _file(document: Document, if_none_match: str) -> Response[str]:
    headers = {"ETag": document.etag, "Cache-Control": "private, no-cache"}
    if document.warnings:
        headers[WARNING_HEADER] = json.dumps(document.warnings)
    if {document.etag, "*"} & {each.strip().removeprefix("W/") for each in if_none_match.split(",")}:
        return Response("", status_code=304, headers=headers, media_type="text/plain")
    return Response(document.text, headers=headers, media_type=document.media_type)
