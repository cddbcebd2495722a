"""How full placement keeps a site, and what one placement costs. docs/serve/placement.md describes the workload."""

import heapq
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import count

from rich.console import Console
from rich.table import Table

from benchmarks._placement_cost import cost_table
from fabricmgr.domain.placement import NoCapacity, RackSpace, choose_racks

SEEDS = (1, 2, 3)
TRAYS, RACK_TRAYS, TRAY_GPUS = 5000, 18, 4
WARM_UP_H, WEEK_H = 48, 168
TRAY_LIFE_H, REPAIR_H = 200 * 24, 24

SMALL, LARGE = (1, 2, 4, 8, 16, 18), (32, 64, 128)  # in trays
MEAN_H = 12


@dataclass(frozen=True)
class Workload:
    name: str
    load: float = 0.9  # GPU-hours asked for, over what the site has
    large_share: float = 1 / 3  # of those hours; within small and large, every size has an equal part
    patience_h: float = WEEK_H  # how long a refused request keeps trying
    one_rack: bool = False  # small requests give their own size as the segment, instead of taking the default


WORKLOADS = [
    Workload("90% load"),
    Workload("90%, one rack each", one_rack=True),
    Workload("100%, no retries", load=1, patience_h=0),
    Workload("100% load", load=1),
]


@dataclass
class Job:
    trays: int
    asked: int | None
    hours: float
    since: float = 0

    @property
    def segment(self) -> int:
        return self.asked or (16 if self.trays * TRAY_GPUS >= 128 else 1)


@dataclass
class Week:
    occupancy: float
    large_wait_h: float
    large_served: float  # the share of large requests that started
    split: float  # requests with a segment in more than one rack
    racks: float  # mean racks, and
    spines: float  # spine groups, of the requests that need several racks


Placer = Callable[[list[RackSpace], Job], dict[int, int] | None]


def real(racks: list[RackSpace], job: Job) -> dict[int, int] | None:
    try:
        shares = choose_racks(racks, job.trays * TRAY_GPUS, job.asked)
    except NoCapacity:
        return None
    return {int(name): gpus // TRAY_GPUS for name, gpus in shares.items()}


def first_fit(racks: list[RackSpace], job: Job) -> dict[int, int] | None:
    shares, trays, segment = {}, job.trays, job.segment
    for number, rack in enumerate(racks):
        if taken := min(trays, rack.free_trays // segment * segment):
            shares[number] = taken
            trays -= taken
            if not trays:
                return shares
    return None


def blind(racks: list[RackSpace], job: Job) -> dict[int, int] | None:
    return first_fit(racks, Job(job.trays, 1, job.hours))


def site(trays: int) -> list[RackSpace]:
    sizes = [min(RACK_TRAYS, trays - first) for first in range(0, trays, RACK_TRAYS)]
    return [
        RackSpace(f"{number:04}", size, size, switches=(f"leaf{number // 2}", f"spine{number // 16}", "core"))
        for number, size in enumerate(sizes)
    ]


def requests(workload: Workload, seed: int) -> Iterator[Job]:
    rng = random.Random(seed)
    weights = [(1 - workload.large_share) / len(SMALL) / trays for trays in SMALL]
    weights += [workload.large_share / len(LARGE) / trays for trays in LARGE]
    hour, per_hour = 0.0, sum(weights) * workload.load * TRAYS / MEAN_H
    while (hour := hour + rng.expovariate(per_hour)) < WARM_UP_H + WEEK_H:
        [trays] = rng.choices(SMALL + LARGE, weights)
        yield Job(trays, trays if workload.one_rack and trays in SMALL else None, rng.expovariate(1 / MEAN_H), hour)


class Replay:
    """Requests that were refused try again, oldest first, whenever trays come free."""

    def __init__(self, placer: Placer, workload: Workload, seed: int) -> None:
        self.placer, self.workload, self.racks = placer, workload, site(TRAYS)
        self.ids = count()
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self.waiting: list[Job] = []
        self.running: dict[int, tuple[Job, dict[int, int], float]] = {}
        self.placed: list[tuple[Job, dict[int, int], float]] = []
        self.now, self.busy, self.broken = 0.0, 0, 0
        self.requests = list(requests(workload, seed))
        for job in self.requests:
            self.at(job.since, partial(self.arrive, job))
        rng, hour = random.Random(f"failures {seed}"), 0.0
        while (hour := hour + rng.expovariate(TRAYS / TRAY_LIFE_H)) < WARM_UP_H + WEEK_H:
            self.at(hour, partial(self.fail, *divmod(rng.randrange(TRAYS), RACK_TRAYS)))

    def run(self) -> Week:
        tray_hours = 0.0
        while self.now < WARM_UP_H + WEEK_H:
            hour, _, happen = heapq.heappop(self.events)
            tray_hours += self.busy * max(0, min(hour, WARM_UP_H + WEEK_H) - max(self.now, WARM_UP_H))
            self.now = hour
            happen()
        large = {job.since: (shares, wait_h) for job, shares, wait_h in self.placed[::-1] if job.trays in LARGE}
        return Week(
            occupancy=tray_hours / (TRAYS * WEEK_H),
            large_wait_h=statistics.mean(wait_h for _, wait_h in large.values()),
            large_served=len(large) / sum(job.trays in LARGE for job in self.requests),
            split=sum(any(taken % job.segment for taken in shares.values()) for job, shares, _ in self.placed),
            racks=statistics.mean(len(shares) for shares, _ in large.values()),
            spines=statistics.mean(len({self.racks[r].switches[1] for r in shares}) for shares, _ in large.values()),
        )

    def at(self, hour: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self.events, (hour, next(self.ids), happen))

    def arrive(self, job: Job) -> None:
        if not self.start(job):
            self.waiting.append(job)

    def retry(self) -> None:
        refused: set[int] = set()
        waiting, self.waiting = self.waiting, []
        for job in waiting:
            if self.now - job.since <= self.workload.patience_h and (job.trays in refused or not self.start(job)):
                refused.add(job.trays)
                self.waiting.append(job)

    def start(self, job: Job) -> bool:
        if job.trays > TRAYS - self.busy - self.broken or not (shares := self.placer(self.racks, job)):
            return False
        for rack, taken in shares.items():
            self.free(rack, -taken)
        self.busy += job.trays
        self.running[key := next(self.ids)] = job, shares, self.now + job.hours
        self.at(self.now + job.hours, partial(self.end, key))
        self.placed.append((job, shares, self.now - job.since))
        return True

    def end(self, key: int) -> None:
        if key in self.running:
            self.stop(key)
            self.retry()

    def stop(self, key: int) -> None:
        job, shares, _ = self.running.pop(key)
        self.busy -= job.trays
        for rack, taken in shares.items():
            self.free(rack, taken)

    def fail(self, rack: int, tray: int) -> None:
        """Whatever ran on the tray asks again, ahead of all others, for the time that it had left."""
        owners = [key for key, (_, shares, _) in self.running.items() for _ in range(shares.get(rack, 0))]
        if tray < len(owners):
            job, _, ends = self.running[owners[tray]]
            self.waiting.insert(0, replace(job, hours=ends - self.now))
            self.stop(owners[tray])
        if self.racks[rack].free_trays:
            self.free(rack, -1)
            self.broken += 1
            self.at(self.now + REPAIR_H, partial(self.repair, rack))
        self.retry()

    def repair(self, rack: int) -> None:
        self.free(rack, 1)
        self.broken -= 1
        self.retry()

    def free(self, rack: int, trays: int) -> None:
        space = self.racks[rack] = self.racks[rack]._replace(free_trays=self.racks[rack].free_trays + trays)
        assert 0 <= space.free_trays <= space.trays


def occupancy_table() -> Table:
    columns = ("workload", "placer", "occupancy", "gap", "worst", "split", "large served", "wait h", "racks", "spines")
    table = Table(*columns, title=f"A week on {TRAYS:,} trays, mean of {len(SEEDS)} seeds", box=None)
    placers = {"blind": blind, "fabricmgr": real, "first fit": first_fit}
    for workload in WORKLOADS:
        weeks = {name: [Replay(placer, workload, seed).run() for seed in SEEDS] for name, placer in placers.items()}
        for name, runs in weeks.items():
            gaps = [1 - run.occupancy / best.occupancy for run, best in zip(runs, weeks["blind"], strict=True)]
            week = Week(*map(statistics.mean, zip(*map(astuple, runs), strict=True)))
            site = f"{week.occupancy:.1%} {statistics.mean(gaps):.2%} {max(gaps):.2%} {week.split:.0f}"
            large = f"{week.large_served:.0%} {week.large_wait_h:.1f} {week.racks:.1f} {week.spines:.1f}"
            table.add_row(workload.name if name == "blind" else "", name, *site.split(), *large.split())
    return table


def main() -> None:
    console = Console(width=110)
    console.print(occupancy_table())
    console.print(cost_table())


if __name__ == "__main__":
    main()
