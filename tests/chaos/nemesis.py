"""Everything that goes wrong. Faults are dealt from shuffled decks, so that even a short run meets each of them."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from fabricmgr_adapters.simulator import SimulatorError
from tests.support.fabric import owner

WRITE_FAULTS = ("refuse", "temporary", "fail", "hang", "apply_then_fail", "apply_then_hang", "partial", "late")
GATES = ("gate_before", "gate_after")
READ_FAULTS = ("refuse", "temporary", "fail", "hang")
SUBNET = "compute"


class Nemesis:
    CALL_TARGETS = (None, None, SUBNET)  # None is any device.

    def __init__(self, seed, sim, cluster, balancer, settings, proxy=None):
        self.fired = Counter()
        self.diary = []
        self._rng = random.Random(f"{seed}/nemesis")
        self._sim, self._cluster, self._balancer, self._proxy = sim, cluster, balancer, proxy
        self._ttl_s, self._settle_s = settings["lease_ttl_s"], settings["settle_s"]
        self._timeout_s, self._warmup_s = settings["device_timeout_s"], settings["warmup_s"]
        self._racks = {rack["name"]: rack["nodes"] for rack in sim.site["racks"]}
        self._database_is_up = asyncio.Lock()  # a replica refuses to start without it
        # Each deck with its mean pause, in settle times. Its faults take turns; those of different decks overlap.
        self._decks = [
            (0.4, self._call_faults()),
            (2, self._outages()),
            (1, self._quirks()),
            (1, self._edits()),
            (5, self._process_faults()),
            (25, self._database_faults()),
        ]

    def add_deck(self, pause, deck):
        self._decks.append((pause, deck))

    def unfired(self):
        return [name for _, deck in self._decks for name in deck if not self.fired[name]]

    async def run(self, stop):
        """Each fault takes itself away again, so all is well when this returns."""
        await asyncio.gather(*(self._deal(pause * self._settle_s, deck, stop) for pause, deck in self._decks))
        await self._sim.clear_faults()

    async def _deal(self, pause_s, deck, stop):
        """The first round comes thick and fast. Later ones leave room for most operations to succeed."""
        rng = random.Random(self._rng.random())
        while True:
            unfired = [name for name in deck if not self.fired[name]]
            for name in rng.sample(unfired or list(deck), len(unfired or deck)):
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), rng.uniform(0, 2 * pause_s) / (5 if unfired else 1))
                    return
                started = time.time()
                if where := await deck[name](rng):
                    self.fired[name] += 1
                    self.diary.append({"from": started, "until": time.time(), "fault": name, "where": where})

    # A fault returns where it struck, or nothing if it found no occasion to.

    def _call_faults(self):
        in_time_s, overdue_s = self._settle_s * 0.6, self._timeout_s + self._settle_s + 1
        return {
            **{f"write: {kind}": partial(self._arm, kind, None, in_time_s) for kind in WRITE_FAULTS + GATES},
            **{f"read: {kind}": partial(self._arm, kind, "read", in_time_s) for kind in READ_FAULTS},
            "write: no answer by the deadline": partial(self._arm, "apply_then_hang", None, overdue_s),
            "write: late, past the settle time": partial(self._arm, "late", None, overdue_s),
        }

    async def _arm(self, kind, call, delay_s, rng):
        device = rng.choice(self.CALL_TARGETS)
        fault = await self._sim.fault(device, kind, call=call, skip=rng.randrange(3), delay_s=delay_s)
        try:
            await fault.wait_fired(timeout_s=1)
        except TimeoutError:
            await fault.clear()
        return await fault.fired() and (device or "any device")

    def _outages(self):
        sim = self._sim
        return {
            "controller: down": partial(self._for_a_while, self._rack, sim.down, sim.up),
            "controller: hangs": partial(self._for_a_while, self._rack, sim.hang, sim.up),
            "controller: restarts, and lists nothing": partial(
                self._for_a_while, self._rack, sim.down, partial(sim.up, empty_s=self._warmup_s / 2)
            ),
            "controller: standby": self._behaves(self._rack, control_plane=("standby", "configured")),
            "controller: restarts, and refuses Subscribe": partial(
                self._for_a_while, self._rack, self._refuse_stream, partial(sim.configure, subscribe="accept")
            ),
            "controller: silent stream": self._behaves(self._rack, silent=(True, False)),
            "UFM: down": partial(self._for_a_while, _subnet, sim.down, sim.up, longest_s=0.3),
            "UFM: hangs": partial(self._for_a_while, _subnet, sim.hang, sim.up, longest_s=self._settle_s / 2),
            "UFM: stopped": self._behaves(_subnet, longest_s=0.3, html_503=(True, False)),
        }

    async def _refuse_stream(self, rack):
        await self._sim.configure(rack, subscribe="not_supported")
        await self._sim.restart(rack, empty_s=0)

    def _quirks(self):
        sim = self._sim
        return {
            "device: slow": self._behaves(self._device, write_latency_s=(0.1, 0)),
            "device: slow and serial": self._behaves(
                self._device, write_latency_s=(0.2, 0), serial_writes=(True, False)
            ),
            "UFM: serial, with a queue past the deadline": self._behaves(
                _subnet,
                longest_s=3 * self._timeout_s,
                write_latency_s=(self._timeout_s / 10, 0),  # which is 6 s at the default deadline
                serial_writes=(True, False),
            ),
            "device: reads lag": self._behaves(self._device, read_lag_s=(0.15, 0)),
            "UFM: ignores a new PKey's QoS": self._behaves(_subnet, qos_on_add=("ignore", "honour")),
            "controller: frees GPUs late": self._behaves(self._rack, free_delay_s=(0.3, 0)),
            "hardware: GPU unhealthy": partial(
                self._for_a_while,
                self._gpu,
                lambda gpu: sim.set_gpu_health(*gpu, "no_nvlink"),
                lambda gpu: sim.set_gpu_health(*gpu, "healthy"),
            ),
            "hardware: tray pulled": partial(
                self._for_a_while,
                lambda rng: self._node(rng)["name"],
                partial(sim.set_tray, present=False),
                partial(sim.set_tray, present=True),
            ),
            "hardware: port down": partial(
                self._for_a_while,
                self._gpu,
                partial(self._set_port, up=False),
                partial(self._set_port, up=True),
            ),
        }

    async def _set_port(self, gpu, *, up):
        node, index = gpu
        trays = {each["name"]: each for rack in (await self._sim.current_site())["racks"] for each in rack["nodes"]}
        with suppress(SimulatorError):  # The tray has just been swapped, which brings its ports up.
            await self._sim.set_port(trays[node]["hcas"][index][0], up=up)

    def _behaves(self, choose, longest_s=1.5, **setting):
        begin, end = (
            partial(self._sim.configure, **dict(zip(setting, each, strict=True)))
            for each in zip(*setting.values(), strict=True)
        )
        return partial(self._for_a_while, choose, begin, end, longest_s=longest_s)

    async def _for_a_while(self, choose, begin, end, rng, longest_s=1.5):
        where = choose(rng)
        await begin(where)
        await asyncio.sleep(rng.uniform(0.1, longest_s))
        await end(where)
        return where

    def _edits(self):
        sim = self._sim
        edits = {
            "GPU removed": (self._rack, lambda at, id, name, member, other: sim.remove_gpus(at, id, [member])),
            "stranger in a partition": (self._rack, lambda at, id, name, member, other: sim.add_gpus(at, id, [other])),
            "partition deleted": (self._rack, lambda at, id, *_: sim.delete_partition(at, id)),
            "factory reset": (self._rack, lambda at, *_: sim.factory_reset(at)),
            "foreign partition": (self._rack, self._foreign_partition),
            "port removed": (_subnet, lambda at, id, name, member, other: sim.remove_ports(at, id, [member])),
            "stranger in a PKey": (_subnet, lambda at, id, name, _, other: sim.add_ports(at, id, [other], name=name)),
            "flags changed": (
                _subnet,
                lambda at, id, name, member, _: sim.add_ports(at, id, [member], name=name, membership="limited"),
            ),
            "PKey deleted": (_subnet, lambda at, id, *_: sim.delete_pkey(at, id)),
            "foreign PKey": (_subnet, self._foreign_pkey),
        }
        return {f"edit: {name}": partial(self._edit, *edit) for name, edit in edits.items()}

    async def _edit(self, choose, edit, rng):
        """Hands the edit one of our fences, a member of it, and a GPU from outside it."""
        device = choose(rng)
        if device == SUBNET:
            fences, other = await self._sim.pkeys(), self._gpu(rng)
        else:
            fences, other = {each["id"]: each for each in await self._sim.partitions(device)}, self._gpu(rng, device)
        if ours := [key for key, fence in fences.items() if owner(fence["name"]) and fence["gpus"]]:
            fence = fences[key := rng.choice(ours)]
            with suppress(SimulatorError):  # the device refuses edits too
                await edit(device, key, fence["name"], rng.choice(fence["gpus"]), other)
                return f"{device} {fence['name']}"
        return None

    async def _foreign_partition(self, rack, _id, _name, _member, gpu):
        number = await self._sim.create_partition(rack, "theirs", [gpu], id=30_000)
        await asyncio.sleep(1)
        while any(each["id"] == number for each in await self._sim.partitions(rack)):
            with suppress(SimulatorError):  # refused while the controller is on standby
                await self._sim.delete_partition(rack, number)
            await asyncio.sleep(0.1)

    async def _foreign_pkey(self, subnet, _id, _name, _member, gpu):
        await self._sim.create_pkey(subnet, "0x6000", [gpu], name="theirs")
        await asyncio.sleep(1)
        await self._sim.delete_pkey(subnet, "0x6000")

    def _process_faults(self):
        return {
            "replica: kill -9": partial(self._restart, signal.SIGKILL),
            "replica: SIGTERM": partial(self._restart, signal.SIGTERM),
            "replica: SIGSTOP, within its lease": partial(self._pause, 0.1, 0.5),
            "replica: SIGSTOP, past its lease": partial(self._pause, 1.3, 2.5),
        }

    async def _restart(self, number, rng):
        with self._balancer.without(rng.choice(self._balancer.replicas)) as replica:
            replica.signal(number)
            status = await replica.ended()
            assert status == (-number if number == signal.SIGKILL else 0), f"{number.name} gave exit status {status}"
            async with self._database_is_up:
                await replica.start()
        return replica.log.stem

    async def _pause(self, least_leases, most_leases, rng):
        with self._balancer.without(rng.choice(self._balancer.replicas)) as replica:
            replica.signal(signal.SIGSTOP)
            await asyncio.sleep(self._ttl_s * rng.uniform(least_leases, most_leases))
            replica.signal(signal.SIGCONT)
        return replica.log.stem

    def _database_faults(self):
        return {
            "PostgreSQL: clean restart": partial(self._restart_database, False),
            "PostgreSQL: immediate restart": partial(self._restart_database, True),
            "PostgreSQL: black hole": self._swallow_connections,
        }

    async def _swallow_connections(self, rng):
        """Every connection goes dead without closing. New ones work again sooner or later than the lease runs out."""
        async with self._database_is_up:
            before = self._proxy.swallowed
            self._proxy.swallow()
            await asyncio.sleep(self._ttl_s * rng.uniform(0.3, 2))
            self._proxy.heal()
        return self._proxy.swallowed > before and "the database"

    async def _restart_database(self, immediate, _):
        async with self._database_is_up:
            await asyncio.to_thread(self._cluster.restart, immediate=immediate)
        return "the database"

    def _rack(self, rng):
        return rng.choice(list(self._racks))

    def _device(self, rng):
        return rng.choice([*self._racks, SUBNET])

    def _node(self, rng, rack=None):
        return rng.choice(self._racks[rack or self._rack(rng)])

    def _gpu(self, rng, rack=None):
        return self._node(rng, rack)["name"], rng.randrange(4)


def _subnet(_):
    return SUBNET
