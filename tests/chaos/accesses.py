"""Hold the access log to the answers that the clients got."""

import time

from tests.chaos.ledger import Finding
from tests.support.api import Api

RESTARTS = ("replica: kill -9", "replica: SIGTERM")


class Answers:
    def __init__(self):
        self._changes = {}

    async def note(self, reply):
        """A response hook of httpx. Refusals are left out, since a flood of them is only counted."""
        if reply.request.method != "GET" and reply.is_success:
            said = reply.request.method, reply.request.url.path, reply.status_code
            self._changes[reply.headers["x-request-id"]] = time.time(), said

    async def misrecorded(self, replicas, diary):
        """A replica that ends may lose entries, so only those since the last restart must all be there."""
        logged = {}
        for replica in replicas:  # Each writes what it still holds before it answers.
            async with Api(replica.url) as api:
                entries = await api.items("/access-log", refused=False)
            logged |= {each["request_id"]: (each["method"], each["path"], each["status"]) for each in entries}
        restarted = max((each["until"] for each in diary if each["fault"] in RESTARTS), default=0)
        return [
            Finding("access log wrong", f"request {key}: answered {said}, recorded as {logged.get(key)}")
            for key, (at, said) in self._changes.items()
            if logged.get(key) != said and (key in logged or at > restarted)
        ]
