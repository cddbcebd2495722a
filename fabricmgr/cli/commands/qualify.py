"""Try every kind of write on a few idle trays of a real site."""

import asyncio
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fabricmgr.cli import cordons, files, output, qualification
from fabricmgr.cli.app import FABRIC, DryRun, Failed, Json, Yes, app
from fabricmgr.client import Client, ClientError
from fabricmgr.client.base import ClientSettings
from fabricmgr.client.hostlist import fold, selectors
from fabricmgr.settings import Settings

if TYPE_CHECKING:
    from fabricmgr.control.fencing.qualify.journal import Journal, Journals
    from fabricmgr.control.fencing.qualify.run import Run

_EXIT_STATUS = {"passed": 0, "failed": 1, "incomplete": 1, "not_restored": 4}


@app.command(group=FABRIC)
def qualify(
    site_file: Annotated[files.File, Parameter(help="The site document. It need not have been applied.")],
    /,
    *nodes: Annotated[str, Parameter(help="Up to eight idle trays, such as r00-n[17-18].")],
    clean_up: Annotated[bool, Parameter(help="Only put back what a run that was killed has left.")] = False,
    no_server: Annotated[bool, Parameter(help="Promise that no fabricmgr server can sell these trays.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> int:
    """Try each kind of write on idle trays, put everything back, and report what the devices did.

    It calls the devices itself, with the credentials that a server would have. It exits with 1 if something that
    fabricmgr needs is contradicted or the trials were cut short, and with 4 if something could not be put back.
    """
    # Other commands need none of the control plane, and start faster without it.
    from fabricmgr import logs
    from fabricmgr.control.fencing.qualify.journal import locked
    from fabricmgr.control.fencing.qualify.run import Run

    if bool(nodes) == clean_up:
        raise Failed("Either name a few idle trays, or give --clean-up.")
    trays = selectors(nodes)
    if any(tray.indices for tray in trays):
        raise Failed("Name whole trays, without GPU indices.")
    site, settings = files.read_site(site_file), Settings()
    if threading.current_thread() is threading.main_thread():
        logs.configure(settings)
    with ExitStack() as stack:
        journals, runner = stack.enter_context(locked(settings.data_dir)), stack.enter_context(asyncio.Runner())
        run = Run(site, settings, journals, _tell)
        stack.callback(lambda: runner.run(run.close()))
        given = ClientSettings().model_fields_set & {"url", "token"}
        client = stack.enter_context(Client()) if given and not no_server else None
        session = _Session(run, runner, journals, client, yes=yes, dry_run=dry_run)
        if not session.clean_up_earlier_runs():
            return _EXIT_STATUS["not_restored"]
        if clean_up or session.signal:
            return 128 + session.signal if session.signal else 0
        if session.prepare([tray.node for tray in trays], vouched=no_server):
            if dry_run:
                output.note("This was a preview, and nothing was changed.")
                return 0
            session.carry_out()
        report = run.report()
    if json:
        output.print_json(report)
    else:
        qualification.show(report)
    return 128 + session.signal if session.signal and not report.left else _EXIT_STATUS[report.outcome]


class _Session:
    """A run's dealings with the operator and the server, between its dealings with the devices."""

    def __init__(
        self,
        run: "Run",
        runner: asyncio.Runner,
        journals: "Journals",
        client: Client | None,
        *,
        yes: bool,
        dry_run: bool,
    ) -> None:
        self.signal = 0
        self._run = run
        self._runner = runner
        self._journals = journals
        self._client = client
        self._yes = yes
        self._dry_run = dry_run

    def clean_up_earlier_runs(self) -> bool:
        """Return whether nothing of theirs is left."""
        for journal in self._journals.unfinished():
            if not self._run.is_of_this_site(journal):
                output.warn(f"{self._journals.path(journal)} is of an unfinished run on devices that this file lacks.")
                continue
            found = f"An earlier run on {fold(journal.nodes)} did not put everything back."
            if self._dry_run:
                raise Failed(f"{found} Run this without --dry-run, or with --clean-up.")
            output.note(found)
            output.confirm("Put it back now?", yes=self._yes)
            with self._deferring_signals():
                remains = self._runner.run(self._run.clean_up(journal))
                left = remains.left + self._end(journal, remains.left)
            qualification.show_remains(left, remains.remarks, output.note)
            if left:
                return False
            output.note("All that it left has been put back.")
        return True

    def prepare(self, names: Sequence[str], *, vouched: bool) -> bool:
        """Check that the trays are idle and show the plan. Return whether the devices could be read."""
        run, client = self._run, self._client
        _tell("Reading the devices.")
        if not self._runner.run(run.inspect(names)):
            return False
        if client:
            cordons.check_not_paused(client, {subject.device.name for subject in run.subjects})
            cordons.idle_gpus(client, run.journal.nodes, run.hardware)
            run.journal.server = client.url
        elif not vouched and any(subject.has_tenants for subject in run.subjects):
            raise Failed(
                "A fabricmgr server has tenants on these devices, and could sell the trays meanwhile. "
                "Set FABRICMGR_URL and FABRICMGR_TOKEN or, if it is not running, add --no-server."
            )
        run.plan(cordons.booked_pkeys(client) if client else None)
        qualification.show_plan(run.journal)
        return True

    def carry_out(self) -> None:
        run, client, journal = self._run, self._client, self._run.journal
        output.confirm("Is nothing running on these trays, and shall the trials begin?", yes=self._yes)
        with self._deferring_signals():
            try:
                self._journals.save(journal)
            except OSError as error:
                raise Failed(f"{self._journals.path(journal)} cannot be written: {error.strerror}.") from None
            try:
                if client:
                    cordons.cordon(client, cordons.idle_gpus(client, journal.nodes, run.hardware), journal.run)
                    cordons.idle_gpus(client, journal.nodes, run.hardware)  # A sale may have come just before.
                readable = self._runner.run(run.look_again())
            except Exception:
                qualification.show_remains(self._end(journal, []), [], output.note)
                raise
            if readable:
                self._runner.run(run.try_all())
            run.remains.left += self._end(journal, run.remains.left)

    def _end(self, journal: "Journal", left: Sequence[str]) -> list[str]:
        """Lift the cordons and discard the journal, if the devices are as they were. Return what else is left."""
        cordoned = f"The server keeps {fold(journal.nodes)} cordoned"
        if left:
            return [f"{cordoned}, so that nobody is given them as they are."] if journal.server else []
        if journal.server:
            if self._client is None or self._client.url != journal.server:
                by_hand = f"uncordon them yourself and delete {self._journals.path(journal)}"
                return [f"{cordoned}. Set FABRICMGR_URL and FABRICMGR_TOKEN as they were for that run, or {by_hand}."]
            try:
                cordons.lift(self._client, journal.run)
            except ClientError as error:
                return [f"{cordoned}: {str(error).replace(journal.server, 'the server')}"]
        self._journals.discard(journal)
        return []

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """Let Ctrl-C, SIGTERM and a lost terminal end the trials, but never the putting back."""

        def note(number: int, _: object) -> None:
            self.signal, self._run.interrupted = number, True
            self._runner.get_loop().call_soon_threadsafe(_tell, "Stopping as soon as everything is put back.")

        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                        stack.callback(signal.signal, number, signal.signal(number, note))
            yield


def _tell(progress: str) -> None:
    with suppress(OSError):  # The terminal may be gone, and the devices still have to be put back.
        print(output.text(progress).plain, file=sys.stderr, flush=True)
