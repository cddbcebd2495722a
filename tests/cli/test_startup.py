"""A command imports only what it needs. `make bench ARGS=commands` shows what that is worth."""

import subprocess
import sys

import pytest

from fabricmgr.cli import commands
from fabricmgr.cli.app import app
from fabricmgr.discovery import import_all

SERVER = {"sqlalchemy", "alembic", "litestar", "grpc", "asyncpg", "uvicorn"}


def imported_by(*arguments):
    script = (
        "import sys; from fabricmgr.cli.main import main; assert main() == 0;"
        "print(*(name for name, module in sys.modules.items() if module), file=sys.stderr)"
    )
    ran = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(ran.stderr.split())


def modules_under(command):
    own = {command.default_command.__module__.rpartition(".")[2]} if command.default_command else set()
    return own.union(*(modules_under(command[name]) for name in command if not name.startswith("-")))


def test_help_for_allocate_needs_no_client():
    imported = imported_by("allocate", "--help")
    assert {name for name in imported if name.startswith("fabricmgr.cli.commands.")} == {
        "fabricmgr.cli.commands.allocation"
    }
    assert not imported & {"httpx", "pydantic", "pydantic_core", "markdown_it", *SERVER}


@pytest.mark.slow
def test_a_command_imports_no_other_subject():
    imported = imported_by("whoami", "--help")
    assert "fabricmgr.cli.commands.tokens" in imported
    assert not imported & {"fabricmgr.cli.commands.site", "click", *SERVER}


@pytest.mark.slow
def test_no_command_imports_the_server_before_it_runs():
    imported = imported_by("--version")
    assert "fabricmgr.cli.commands.server" in imported
    assert not imported & SERVER


def test_a_listed_word_names_every_module_that_has_commands_under_it():
    import_all(commands)
    for word in {word for words in commands.WORDS.values() for word in words}:
        assert modules_under(app[word]) == {module for module, words in commands.WORDS.items() if word in words}, word
