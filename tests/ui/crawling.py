"""Find the console's pages and forms as a visitor would, by following links."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import parse_qs, urldefrag, urljoin, urlsplit

from fabricmgr.api.app import handlers_in
from fabricmgr.ui import pages

_OF_A_KIND = 3  # links that differ only in a node's name or in their query's values


def routes(method):
    """The console's routes, as in `/tenants/*/edit`."""
    handlers = (each for each in handlers_in(pages) if method in each.http_methods)
    return {re.sub("{.*?}", "*", path) for each in handlers for path in each.paths}


_ROUTES = sorted(routes("GET") | routes("POST"), key=lambda route: route.count("*"))


def route_of(url):
    path = urlsplit(url).path
    return next((route for route in _ROUTES if re.fullmatch(re.escape(route).replace(r"\*", "[^/]+"), path)), path)


@dataclass
class Form:
    method: str
    action: str
    fields: list[str] = field(default_factory=list)  # those that a person fills in


class Page(HTMLParser):
    def __init__(self, url, reply):
        super().__init__()
        self.url, self.status, self.text = url, reply.status_code, reply.text
        self.links, self.forms, self.ids, self._form = [], [], set(), None
        if "text/html" in reply.headers.get("content-type", ""):
            self.feed(reply.text)

    def handle_starttag(self, tag, attributes):
        has = dict(attributes)
        self.ids.add(has.get("id"))
        if tag == "form":
            method = "POST" if "hx-post" in has else has.get("method", "get").upper()
            self._form = Form(method, urljoin(self.url, has.get("hx-post") or has.get("action", "")))
            self.forms.append(self._form)
        elif tag in ("input", "select", "textarea") and self._form and has.get("type") != "hidden":
            self._form.fields.append(has.get("name"))
        leads_to = self._form.action if tag == "form" and self._form.method == "GET" else has.get("formaction")
        if leads_to == "/incidents/report":  # This button needs its form's tenant.
            leads_to += "?tenant=blue" * ("tenant" in self._form.fields)
        if target := has.get("href") if tag == "a" else leads_to:
            self.links.append(urljoin(self.url, target))

    def handle_endtag(self, tag):
        self._form = None if tag == "form" else self._form


async def crawl(visitor):
    """Returns each page that was reached, by the link that led to it."""
    found, kinds, queue = {}, Counter(), deque(["/"])
    while queue:
        url, _ = urldefrag(queue.popleft())
        parts = urlsplit(url)
        kind = re.sub(r"r\d\d-n\d\d", "", parts.path), frozenset(parse_qs(parts.query))
        if url in found or kinds[kind] == _OF_A_KIND:
            continue
        kinds[kind] += 1
        reply = await visitor.get(url, headers={"Accept": "text/html"}, follow_redirects=True)
        found[url] = Page(reply.url.raw_path.decode(), reply)
        queue += found[url].links
    return found
