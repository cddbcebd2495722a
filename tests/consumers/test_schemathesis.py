"""Schemathesis against every operation: no request makes the server fail, or answer outside its own document."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from tests.consumers.furnished import furnish, operations_of, save_document
from tests.support.api import ADMIN_TOKEN

pytestmark = pytest.mark.consumers

ROOT = Path(__file__).parents[2]
SEED = os.environ.get("FUZZ_SEED", "72")
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "5")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "allow_header_conformance",
]


@pytest.fixture
async def listener():
    """The only address that a generated request may name. It hangs up on whoever dials it."""
    calls = []

    def hang_up(reader, writer):
        calls.append(writer)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", calls


@pytest.mark.timeout(1200)
async def test_generated_requests_get_no_500_and_no_reply_outside_the_document(api, listener, tmp_path):
    address, calls = listener
    given = {"real": await furnish(api), "listener": address, "log": str(tmp_path / "log")}
    document = await save_document(api, tmp_path / "openapi.json")
    # The event stream is left out, since it never ends.
    arguments = f"""run openapi.json --url {api.url} --seed {SEED} --max-examples {EXAMPLES} --no-shrink
        --phases coverage,fuzzing --checks {",".join(CHECKS)} --exclude-operation-id stream_events
        --generation-with-security-parameters false --generation-database none --suppress-health-check all
        --max-redirects 0 --request-timeout 60 --warnings off --no-color"""
    run = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("schemathesis"),
        *arguments.split(),
        f"--header=Authorization: Bearer {ADMIN_TOKEN}",
        cwd=tmp_path,
        env={
            "PYTHONPATH": str(ROOT),
            "PYTHONHASHSEED": "0",
            "SCHEMATHESIS_HOOKS": "tests.consumers.schemathesis_hooks",
            "FUZZ_GIVEN": json.dumps(given),
        },
    )
    try:
        assert await run.wait() == 0, "Schemathesis's report is in the captured output"
    finally:
        if run.returncode is None:
            run.kill()

    answers = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    routes = {(method, path) for method, path, _ in operations_of(document)} - {("GET", "/api/v1/events")}
    assert routes <= {(method, path) for method, path, _ in answers}
    succeeded = {(method, path) for method, path, status in answers if status.startswith("2")}
    assert len(succeeded & routes) > 0.75 * len(routes), sorted(routes - succeeded)
    assert calls, "no generated address was dialled, so the routes that take one were not tried in earnest"
