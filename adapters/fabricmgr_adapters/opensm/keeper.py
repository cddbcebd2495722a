"""Keep our entries in OpenSM's partitions file, and prove each change from the ports' tables.

OpenSM logs `SUBNET UP` after a file that it rejected too, so nothing but the tables says that a change took effect.
"""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace

import structlog

from fabricmgr.domain.devices import DefaultPKey, DeviceError, OutcomeUnknown, Partition, Refused, Temporary
from fabricmgr.domain.witness import FabricFault, PortTable
from fabricmgr_adapters.agent.fabric import Fabric, Tables
from fabricmgr_adapters.agent.managers import Managers
from fabricmgr_adapters.agent.wire import Edit, Entry, FileStatus
from fabricmgr_adapters.opensm import edits, record
from fabricmgr_adapters.opensm.file import Daemon, PartitionsFile
from fabricmgr_adapters.opensm.layout import Entries, Layout, read_layout

log = structlog.get_logger()

_SWEEP_PATIENCE_S = 2  # How long a write that changes nothing waits for the sweep of the one before it.
_POLL_S = 0.005, 0.25


class Keeper:
    def __init__(
        self, file: PartitionsFile, daemon: Daemon, fabric: Fabric, managers: Managers, spare_key: int
    ) -> None:
        self._file, self._daemon, self._fabric, self._managers = file, daemon, fabric, managers
        self._spare_key = spare_key
        self._spare_ports: Counter[str] = Counter()
        self._writing = asyncio.Lock()
        self._changed_at = float("-inf")
        self._parsed: tuple[bytes | None, Layout] = None, read_layout(None)
        self._intact: Entries | None = None  # Our entries when they were last seen undamaged.
        self._past: dict[int, Entry] = {}  # The last name and QoS of each key.

    def layout(self) -> Layout:
        """The file as it is now. Damaged entries are given as they were, so that a rewrite drops no tenant's port."""
        return self._understand(self._file.read())

    def status(self) -> FileStatus:
        layout = self.layout()
        entries = [(key, each.name, sorted(each.ports), each.qos) for key, each in sorted(layout.entries.items())]
        theirs = [(each.key, each.index0, each.members) for each in layout.theirs]
        return FileStatus(
            _digest(entries), _digest(theirs), bool(layout.damage), bool(layout.mistake), self._daemon.runs()
        )

    async def partitions(self, number: int | None) -> list[Partition]:
        if number is None or not self._fabric.last_seen:
            tables = await self._fabric.tables()
            if not self._fabric.manager_ports:
                await self._fabric.managers()
        else:
            tables = await self._fabric.tables(self._concerned(number))
        return record.partitions(self.layout(), self._in_force(tables), self._fabric.manager_ports, self._past)

    def default_pkey(self) -> DefaultPKey:
        layout = self.layout()
        return record.default_pkey(
            layout, {port for each in layout.theirs for port, _ in each.members if port[0] == "0"}
        )

    def faults(self, tables: Tables) -> list[FabricFault]:
        layout = self.layout()
        return list(record.faults(layout, self._differing(layout, tables.own)))

    def without_spare(self, tables: Mapping[str, PortTable]) -> dict[str, PortTable]:
        """Limited members of the spare PKey can reach nobody through it, and it is gone a sweep later."""
        spare = self._spare_key
        if any(each.key == spare for each in self._parsed[1].theirs):
            return dict(tables)
        return {
            port: replace(table, limited=table.limited - {spare}) if spare in table.limited else table
            for port, table in tables.items()
        }

    async def edit(self, edit: Edit) -> None:
        """Make one write, and return once the tables of its ports show it. A port that is down need not."""
        deadline, asked = time.monotonic() + edit.within_s, edit.entry
        await self._fabric.walk()  # An agent that could prove nothing writes nothing.
        ports = asked.ports | self._concerned(asked.key) if edit.verb == "delete" else asked.ports
        await self._managers.check_ready(self._daemon)
        changed = await self._commit(lambda layout: edits.apply(edit, layout, self._spare_key), deadline)
        log.info("partitions file edited", verb=edit.verb, pkey=f"{asked.key:#x}", ports=len(ports), changed=changed)
        await self._prove(ports, deadline, changed=changed)

    async def mend(self, within_s: float) -> None:
        deadline = time.monotonic() + within_s
        changed = await self._commit(lambda layout: layout.entries, deadline)
        await self._fabric.managers()
        stale = self._differing(self.layout(), (await self._fabric.tables()).own)
        log.info("partitions file mended", changed=changed, ports=len(stale))
        await self._prove(stale, deadline, changed=changed)

    async def follow(self, entries: Sequence[Entry], spare_ports: Collection[str], within_s: float) -> None:
        """Take the entries of another subnet manager's agent, which proves them itself."""
        for entry in entries:
            edits.check_entry(entry, self._spare_key)
        self._spare_ports = Counter(spare_ports)
        await self._commit(lambda _: {each.key: each for each in entries}, time.monotonic() + within_s, share=False)

    async def _commit(self, change: Callable[[Layout], Entries], deadline: float, *, share: bool = True) -> bool:
        """Write every subnet manager's file and have each reload. Says whether ours changed."""

        async def commit() -> bool:
            async with self._writing:
                if time.monotonic() > deadline:  # Our caller has given up, and a late write could undo a newer one.
                    raise Temporary("the agent is busy with other writes")
                spare_ports = frozenset(+self._spare_ports)
                entries, changed = await asyncio.to_thread(self._rewrite, change, spare_ports)
                self._daemon.reload()
                if share:
                    await self._managers.share(list(entries.values()), spare_ports)
                return changed

        return await asyncio.shield(commit())  # The lock must outlast the thread.

    def _rewrite(self, change: Callable[[Layout], Entries], spare_ports: Set[str]) -> tuple[Entries, bool]:
        with self._file.locked() as old:
            layout = self._understand(old)
            if layout.mistake:
                raise Refused(f"{self._file.path} is left as it is until it is corrected: {layout.mistake}")
            entries = change(layout)
            new = replace(layout, entries=entries).render(self._spare_key, spare_ports)
            if new == old:
                return entries, False
            draft = read_layout(new)
            if draft.mistake or draft.damage or draft.entries != entries or draft.theirs != layout.theirs:
                raise Refused(f"the new {self._file.path} would not read back as intended, so it was not written")
            self._file.replace(old, new)
            if layout.damage:
                log.warning("damaged entries rewritten", damage=layout.damage)
            self._remember(new, draft)
            self._changed_at = time.monotonic()
            return entries, True

    async def _prove(self, ports: Set[str], deadline: float, *, changed: bool) -> None:
        try:
            # OpenSM follows a changed file by itself, and further sweeps would only slow a large fabric down.
            halfway = (time.monotonic() + deadline) / 2
            first_try = halfway if changed else min(self._changed_at + _SWEEP_PATIENCE_S, halfway)
            if (late := await self._await_tables(ports, first_try)) and (late := await self._refresh(late, deadline)):
                raise OutcomeUnknown(
                    f"OpenSM's file has the change, but the tables of {len(late)} of its ports, such as {min(late)}, "
                    "do not show it; check OpenSM's log, and reset that port's link"
                )
        except OutcomeUnknown:
            raise
        except DeviceError as error:
            raise OutcomeUnknown(f"OpenSM's file has the change, which could not be proved: {error}") from None

    async def _refresh(self, ports: Set[str], deadline: float) -> Set[str]:
        """Make OpenSM write these tables again, and return the ports that still differ.

        OpenSM trusts its cache, and writes a table only when the port's keys change. So each gets a spare key for
        one sweep.
        """
        if any(each.key == self._spare_key for each in self.layout().theirs):
            log.warning("the administrator's lines use the spare PKey; choose another with --spare-pkey")
            return await self._await_tables(ports, deadline)
        self._spare_ports.update(ports)
        try:
            await self._commit(lambda layout: layout.entries, deadline)
            late = await self._await_tables(ports, deadline)
        finally:
            self._spare_ports -= Counter(ports)
            with suppress(DeviceError):  # Otherwise the next write drops it.
                await self._commit(lambda layout: layout.entries, float("inf"))
        return late

    async def _await_tables(self, ports: Set[str], until: float) -> Set[str]:
        """The ports that do not show the file by then."""
        started, pending = time.monotonic(), set(ports)
        while pending:
            # One port stands for all until it shows, since our queries compete with the sweep.
            last = time.monotonic() >= until
            if last or not await self._not_showing({min(pending)}, started):
                pending = await self._not_showing(pending, started)
            if last or not pending:
                break
            await asyncio.sleep(min(max(_POLL_S[0], (time.monotonic() - started) / 25), _POLL_S[1]))
        return pending

    async def _not_showing(self, ports: Set[str], since: float) -> set[str]:
        tables = await self._fabric.tables(ports, down_since=since)
        # A silent port has a link, and may use its old keys unless its switch stops them.
        silent = {port for port, why in tables.unreadable.items() if why == "silent"}
        layout = self.layout()
        stopped = {
            port: tables.at_switch[port] for port in silent & tables.at_switch.keys() if not layout.keys_of(port)
        }
        return self._differing(layout, tables.own | stopped) | (silent - stopped.keys())

    def _in_force(self, tables: Tables) -> dict[str, PortTable]:
        """The tables that were read. A silent port is taken to hold its switch's copy, or else what it last showed."""
        silent = (port for port, why in tables.unreadable.items() if why == "silent")
        guesses = {port: tables.at_switch.get(port) or self._fabric.last_seen.get(port) for port in silent}
        return self.without_spare(tables.own | {port: table for port, table in guesses.items() if table})

    def _differing(self, layout: Layout, tables: Mapping[str, PortTable]) -> set[str]:
        return record.differing(layout, self.without_spare(tables), self._fabric.manager_ports)

    def _concerned(self, key: int) -> frozenset[str]:
        """The ports that have a key in our entries, or had it in their tables when they were last read."""
        entry = self.layout().entries.get(key)
        seen = (port for port, table in self._fabric.last_seen.items() if key in table.full or key in table.limited)
        return frozenset(seen).union(entry.ports if entry else ())

    def _understand(self, content: bytes | None) -> Layout:
        known, layout = self._parsed
        if content != known:
            layout = read_layout(content)
            self._remember(content, layout)
        return replace(layout, entries=self._intact) if layout.damage and self._intact is not None else layout

    def _remember(self, content: bytes | None, layout: Layout) -> None:
        self._parsed = content, layout
        self._past |= layout.entries
        if not layout.damage:
            self._intact = layout.entries


def _digest(thing: object) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()[:16]
