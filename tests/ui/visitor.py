"""A client that uses the console as a browser would, without running its scripts."""

import html
import re
import ssl

import httpx

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and much quicker to make than the default


def hidden(page):
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', page)}


def filled(page):
    """What a page's fields would send, untouched."""
    inputs = re.findall(r'<input name="([\w-]+)" value="([^"]*)"', page)
    ticked = re.findall(r'name="([\w-]+)" value="([^"]*)" checked', page)
    chosen = re.findall(r'(?s)<select name="(\w+)"(?:(?!</select).)*?value="([^"]*)" selected', page)
    areas = re.findall(r'<textarea name="(\w+)"[^>]*>([^<]*)', page)
    return hidden(page) | {name: html.unescape(value) for name, value in inputs + ticked + chosen + areas}


def consent(preview):
    return hidden(preview) | {"previewed": re.search('name="previewed" value="(\\w+)"', preview)[1]}


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def held(page):
    """The header with which a browser that shows this page asks what has changed."""
    return {"X-Regions": " ".join(re.findall('data-digest="([^"]+)"', page)), "HX-Request": "true"}


def regions(page):
    return set(re.findall('id="([^"]+)" data-digest', page))


class Visitor(httpx.AsyncClient):
    def __init__(self, url):
        super().__init__(base_url=url, verify=_TLS, trust_env=False, timeout=60)

    async def sign_in(self, token):
        assert (await self.post("/sign-in", data={"token": token})).status_code == 303
        self.csrf = hidden(await self.page("/events"))["csrf"]
        return self

    async def signed_in(self):
        return (await self.get("/events")).status_code == 200

    async def page(self, path, **options):
        reply = await self.get(path, **options)
        assert reply.status_code == 200, words(reply.text)
        return reply.text

    async def submit(self, path, files=None, **fields):
        return await self.post(path, data={"csrf": self.csrf} | fields, files=files)

    async def agree(self, path, **fields):
        """Preview, then confirm. Returns the preview's words and the last reply."""
        preview = await self.submit(path, **fields)
        assert preview.status_code == 200, words(preview.text)
        return words(preview.text), await self.submit(path, **fields | consent(preview.text))
