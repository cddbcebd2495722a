"""A receiver of webhooks, to give to `serving`."""

import asyncio
import base64
import hmac
import json
from itertools import groupby

from litestar import Request

from tests.support.api import eventually, until_passes

KEY = b"thirty-two bytes of shared secret"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


async def read_body(receive):
    message = await receive()
    return message["body"] + (await read_body(receive) if message["more_body"] else b"")


class Inbox:
    def __init__(self):
        self.status, self.attempts, self.accepted = 204, [], []
        self.open = asyncio.Event()
        self.open.set()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await read_body(receive)
        self.attempts.append((request.headers, body))
        await self.open.wait()
        if (status := self.status) == 204:
            message = json.loads(body)
            self.accepted.append(message.get("data", message))
        await send({"type": "http.response.start", "status": status, "headers": [(b"location", b"/elsewhere")]})
        await send({"type": "http.response.body"})

    async def until_tried(self, times):
        async def tried():
            return len(self.attempts) >= times

        await eventually(tried)

    async def until_told_of(self, *tenants, repeats=False):
        """An event may come twice when its sender has stopped, or has a lease so short that it can lapse."""

        async def told():
            names = [each["tenant"] for each in self.accepted]
            assert ([name for name, _ in groupby(names)] if repeats else names) == list(tenants)

        await until_passes(told)


def signature(headers, body):
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    return f"v1,{base64.b64encode(hmac.digest(KEY, signed, 'sha256')).decode()}"
