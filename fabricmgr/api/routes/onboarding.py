"""Drafting a site document, and checking the devices against one."""

from litestar import get, post
from litestar.params import JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.site import doctor, onboarding
from fabricmgr.domain.access import Right
from fabricmgr.models.onboarding import Diagnosis, Draft, SheetImport
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Site

TAGS = ["onboarding"]
# These dial addresses from the request with the server's credentials, which is as much as applying a site can do.
ADMIN = needs(Right.ADMINISTER)


@post("/site/discover", opt=ADMIN, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def discover_site(request: Call, data: JSONBody[Site]) -> Draft:
    """Fill in the trays of a document that has only addresses. Nothing is stored."""
    return await onboarding.discover(request.plane.settings, data)


@post("/site/import", opt=ADMIN, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def import_sheet(request: Call, data: JSONBody[SheetImport]) -> Draft:
    """Fill in a draft's hosts from a sheet, and their ports from the sheet or from UFM. Nothing is stored."""
    return await onboarding.import_sheet(request.plane.settings, data.site, data.sheet)


@get("/doctor", opt=needs(Right.OPERATE) | INSPECTS, tags=TAGS)
async def examine_site(request: Call) -> Diagnosis:
    """Check every device of the site now."""
    return await doctor.examine(request.plane.replica)


@post("/doctor", opt=ADMIN, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def examine_draft(request: Call, data: JSONBody[Site]) -> Diagnosis:
    """Check the devices of a document that has not been applied."""
    return await doctor.examine(request.plane.replica, data)
