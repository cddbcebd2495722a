"""Starting an operation, following it, and reading the record of past ones."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TypeAlias, TypedDict, Unpack
from uuid import UUID, uuid4

import httpx
from pydantic import BaseModel
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from fabricmgr.client.base import Connection, Params, route
from fabricmgr.client.errors import ApiError, InvalidInput, Unreachable, is_crowded_out
from fabricmgr.models.problems import device_failed
from fabricmgr.models.tenants import Operation

Progress: TypeAlias = Callable[[Operation], None]
PATIENCE_S = 60  # enough for a server or its database to restart


class ChangeOptions(TypedDict, total=False):
    """What every call that runs an operation takes. docs/reference/client.md describes them."""

    dry_run: bool
    wait: bool
    progress: Progress | None
    idempotency_key: str | None
    if_match: str | None


class Operations(Connection):
    def operations(
        self,
        *,
        tenant: str | None = None,
        state: str | None = None,
        node: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        tenant_id: int | None = None,
        page_size: int = 100,
    ) -> Iterator[Operation]:
        """List operations, newest first."""
        filters = {"tenant": tenant, "tenant_id": tenant_id, "state": state, "node": node}
        return self._list(Operation, "/operations", **filters, since=since, until=until, limit=page_size)

    def operation(self, id: UUID | str) -> Operation:
        return self._get(Operation, route("operations", id))

    def wait(self, operation: Operation, progress: Progress | None = None) -> Operation:
        """Follow an operation until it succeeds. Raises `device_failed` once it is undone, or cannot be yet."""
        patiently = Retrying(
            retry=retry_if_exception(is_outage),
            stop=stop_after_delay(PATIENCE_S),
            wait=wait_random_exponential(multiplier=0.2, max=2),
            reraise=True,
        )
        delay_s = 0.02
        while _is_moving(operation):
            if progress:
                progress(operation)
            time.sleep(delay_s)
            delay_s = min(delay_s * 1.5, 0.5)
            operation = patiently(self.operation, operation.id)
        if operation.state not in ("succeeded", "planned"):
            raise ApiError(device_failed(operation))
        return operation

    def _change(
        self,
        method: str,
        path: str,
        body: BaseModel | Params | None = None,
        params: Params | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Call a route that answers with an operation."""
        return self._outcome(self._submit(method, path, body, params, options), options)

    def _submit(
        self, method: str, path: str, body: BaseModel | Params | None, params: Params | None, options: ChangeOptions
    ) -> httpx.Response:
        if unknown := sorted(set(options) - ChangeOptions.__optional_keys__):  # `dryrun` must not do the real thing
            raise InvalidInput(
                f"Unknown option {unknown[0]}. A change takes {', '.join(ChangeOptions.__annotations__)}."
            )
        at_once = options.get("progress") or not options.get("wait", True)
        return self.request(
            method,
            path,
            body=body,
            params={**(params or {}), "dry_run": options.get("dry_run") or None},
            headers={
                "Idempotency-Key": options.get("idempotency_key") or str(uuid4()),
                "If-Match": options.get("if_match"),
                "Prefer": "respond-async" if at_once else None,
            },
        )

    def _outcome(self, response: httpx.Response, options: ChangeOptions) -> Operation:
        operation = self._read(Operation, response)
        return self.wait(operation, options.get("progress")) if options.get("wait", True) else operation


def is_outage(error: BaseException) -> bool:
    lost_database = isinstance(error, ApiError) and error.code == "database_unavailable"
    return lost_database or isinstance(error, Unreachable) or is_crowded_out(error)


def _is_moving(operation: Operation) -> bool:
    return operation.state == "running" or (operation.state == "rolling_back" and not operation.waiting_for)
