"""Real OpenTofu with the built provider, against a real server. `make test-terraform` prepares both."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.api import ADMIN_TOKEN

ROOT = Path(__file__).parents[2]
_PREAMBLE = """terraform {
  required_providers {
    fabricmgr = { source = "fabricmgr.local/fabricmgr/fabricmgr" }
  }
}
"""


class Tofu:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        (folder / "provider.tf").write_text(_PREAMBLE)
        mirror = json.dumps(str(ROOT / "dist/terraform"))
        (folder / "tofurc").write_text(f"provider_installation {{\n  filesystem_mirror {{ path = {mirror} }}\n}}\n")

    async def run(self, *arguments, status=0):
        environment = {
            "HOME": str(self.folder),
            "TF_CLI_CONFIG_FILE": str(self.folder / "tofurc"),
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "0",
            "FABRICMGR_URL": self.url,
            "FABRICMGR_TOKEN": ADMIN_TOKEN,
        }
        process = await asyncio.create_subprocess_exec(
            ROOT / ".tools/terraform/bin/tofu",
            *arguments,
            cwd=self.folder,
            env=environment,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        said = (await process.communicate())[0].decode()
        assert process.returncode == status, said
        return said

    def write(self, configuration):
        (self.folder / "main.tf").write_text(configuration)

    async def apply(self, configuration=None, status=0):
        """Apply, and check that a second plan has nothing to do."""
        if configuration is not None:
            self.write(configuration)
        said = await self.run("apply", "-auto-approve", status=status)
        if not status:
            await self.plan(changes=False)
        return " ".join(said.split())

    async def plan(self, *, changes):
        return await self.run("plan", "-detailed-exitcode", status=2 if changes else 0)

    async def output(self, name):
        return json.loads(await self.run("output", "-json", name))


@pytest.fixture
async def tofu(api, tmp_path):
    found = Tofu(tmp_path, api.url)
    await found.run("init")
    return found
