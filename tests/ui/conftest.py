from contextlib import AsyncExitStack

import pytest

from tests.ui.visitor import Visitor


@pytest.fixture
async def visit():
    """Makes visitors of a server: signed in with a role, or not at all."""
    async with AsyncExitStack() as stack:

        async def arrive(api, role=None, tenant=None):
            visitor = await stack.enter_async_context(Visitor(api.url))
            if role:
                await visitor.sign_in((await api.headers_for(role, tenant))["Authorization"].split()[1])
            return visitor

        yield arrive
