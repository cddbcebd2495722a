"""The receivers of the event log."""

from litestar import get, post
from litestar.params import JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.control.events import receivers
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.webhooks import Webhook, WebhookResume

TAGS = ["events"]


@get("/webhooks", opt=needs(Right.READ_ALL), tags=TAGS)
async def list_webhooks(request: Call) -> Page[Webhook]:
    """Each receiver in the server's settings, all on one page."""
    return Page(items=await receivers.standing(request.plane.replica))


@post("/webhooks/resume", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def resume_webhook(request: Call, data: JSONBody[WebhookResume]) -> Webhook:
    """Send again to a receiver that answered 410 Gone, starting with the event that it refused."""
    return await receivers.resume(request.plane.replica, request.caller, data)
