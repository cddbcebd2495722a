"""No link leads to a dead end, whoever follows it and however bad the day."""

from urllib.parse import urldefrag

import pytest

from fabricmgr.domain.access import TENANT_ROLES, Right
from tests.ui.crawling import crawl, route_of, routes
from tests.ui.troubled import trouble
from tests.ui.visitor import words

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
NOT_LINKED = {"/stream", "/sign-in", "/sign-in/link", "/sign-in/sso", "/sign-in/callback"}


async def test_every_link_of_every_role_leads_to_a_page(api, sim, visit):
    await trouble(api, sim)
    faults, reached = [], set()
    visitors = [
        (role, name) for role in Right.READ_OWN.value for name in (("blue", "gold") if role in TENANT_ROLES else [None])
    ]
    for role, tenant in visitors:
        pages = await crawl(await visit(api, role, tenant))
        reached |= set(map(route_of, pages))
        for url, page in pages.items():
            if page.status != 200 or "data-error-page" in page.text or "aria-invalid" in page.text:
                linked_from = [each.url for each in pages.values() if url in each.links][:1]
                faults.append(f"{role}: {url} from {linked_from} gives {page.status}: {words(page.text)[-200:]}")
            for target, place in map(urldefrag, page.links):
                if place and target in pages and place not in pages[target].ids:
                    faults.append(f"{role}: {url} links to #{place}, which {target} lacks")
    assert not faults, "\n".join(faults)
    assert routes("GET") - reached == NOT_LINKED, "Link to the page, or give it something to show in troubled.py."
