"""What fabricmgr assumes of a device, and the verdicts and timings that the trials gather."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from fabricmgr.control.fencing.connections import read_timeout_s
from fabricmgr.domain.devices import DeviceError, Unreachable
from fabricmgr.domain.dialects import Answer
from fabricmgr.domain.inventory import DeviceKind
from fabricmgr.models.qualification import Advice, Assumption, DeviceReport, Measure, Timing, Variant, Verdict
from fabricmgr.settings import PREFIX, Settings

_CLAIMS: Mapping[DeviceKind, Mapping[str, str]] = {
    "rack": {
        "ready": "It answers, lets us in and is ready for writes",
        "sound": "It reports itself healthy",
        "room": "It has room for a partition on each tray",
        "default_lends": "GPUs can leave the factory default partition and return to it",
        "default_deleted": "The factory default partition can be deleted",
        "create": "A partition can be created",
        "keeps_name": "A partition keeps the id and the name that we give it",
        "multicast": "A partition gets the multicast groups that we ask for",
        "healthy": "A new partition of healthy GPUs is healthy",
        "add": "GPUs can be added to a partition",
        "remove": "GPUs can be removed from a partition",
        "delete": "A partition can be deleted, and its GPUs are then in none",
        "exclusive": "A GPU that is in one partition is refused to another",
        "repeats": "A repeated write is accepted or clearly refused",
        "name_guards": "A write with the right id and another name is refused",
        "other_members_by": "The other `members_by` works too",
        "shows_at_once": "A write shows in the next reading",
        "free_at_once": "GPUs can join a partition as soon as they are seen to have left one",
        "stream": "Its event stream carries heartbeats",
        "announces": "A change is noticed without waiting for the next timed reading",
    },
    "subnet": {
        "ready": "It answers and lets us in",
        "ports_listed": "The trays' ports are on the fabric, and up",
        "default_limited": "Ports are limited members of the default PKey",
        "keys": "No setting that it reports lets a host get round its PKey",
        "create": "A PKey can be created, with full members at index 0",
        "keeps_name": "A PKey keeps the name that we give it",
        "qos": "A PKey gets the QoS that we ask for",
        "add": "Ports can be added to a PKey",
        "remove": "Ports can be removed from a PKey",
        "delete": "A PKey can be deleted",
        "repeats": "A repeated write is accepted or clearly refused",
        "shows_at_once": "A write shows in the next reading",
        "tables_follow": "The ports' own tables follow the record",
        "announces": "A change is noticed without waiting for the next timed reading",
    },
}
# fabricmgr works without these, if more slowly or with fewer safeguards.
_DISPENSABLE: Mapping[DeviceKind, set[str]] = {
    "rack": {
        *("room", "default_lends", "name_guards", "other_members_by"),
        *("shows_at_once", "free_at_once", "stream", "announces"),
    },
    "subnet": {"keeps_name", "shows_at_once", "announces"},
}
_MARGIN = 4  # A few idle trays are a light load.


class Findings:
    """One device's part of the report, as it is gathered."""

    def __init__(self, name: str, kind: DeviceKind) -> None:
        self.name = name
        self.kind: DeviceKind = kind
        self.version: str | None = None
        self.stopped: str | None = None
        self.variants: dict[str, Answer] = {}
        self.samples: dict[Measure, list[float]] = defaultdict(list)
        self._verdicts: dict[str, tuple[Verdict, str]] = {}

    def judge(self, assumption: str, holds: bool, otherwise: str = "", detail: str = "") -> None:
        """Record a verdict. One contradiction outweighs any number of confirmations."""
        assert assumption in _CLAIMS[self.kind]
        if assumption not in self._verdicts or self._verdicts[assumption][0] != "contradicted":
            self._verdicts[assumption] = ("confirmed", detail) if holds else ("contradicted", otherwise)

    def skip(self, assumption: str, why: str) -> None:
        assert assumption in _CLAIMS[self.kind]
        self._verdicts.setdefault(assumption, ("not_tried", why))

    @contextmanager
    def trying(self, assumption: str) -> Iterator[None]:
        """Confirm an assumption unless the device fails the block. One that cannot be reached proves nothing."""
        try:
            yield
        except Unreachable:
            raise
        except DeviceError as error:
            self.judge(assumption, False, sentence(error))
            raise
        self.judge(assumption, True)

    def report(self) -> DeviceReport:
        assumptions = []
        for key, claim in _CLAIMS[self.kind].items():
            verdict, detail = self._verdicts.get(key, ("not_tried", ""))
            needed = key not in _DISPENSABLE[self.kind]
            assumptions.append(Assumption(id=key, claim=claim, needed=needed, verdict=verdict, detail=detail))
        return DeviceReport(
            name=self.name,
            kind=self.kind,
            version=self.version,
            stopped=self.stopped,
            assumptions=assumptions,
            variants=[Variant(id=key, value=each.value, detail=each.detail) for key, each in self.variants.items()],
            timings=[
                Timing(
                    measure=measure,
                    samples=len(samples),
                    median_s=round(statistics.median(samples), 3),
                    longest_s=round(max(samples), 3),
                )
                for measure, samples in self.samples.items()
            ],
        )


def sentence(error: Exception) -> str:
    text = str(error).rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."


def answer_to(write: str, refusal: DeviceError | None) -> Answer:
    return (
        Answer("refused", f"{write} is refused: {refusal}.") if refusal else Answer("accepted", f"{write} is accepted.")
    )


def advise(devices: Sequence[DeviceReport], settings: Settings) -> Iterator[Advice]:
    """The least that each timeout should be, from the slowest device. Nothing is advised that was not measured."""

    def advice(setting: str, current_s: float, what: str, *measures: Measure) -> Iterator[Advice]:
        longest = {
            device.name: sum(each.longest_s for each in device.timings if each.measure in measures)
            for device in devices
            if any(each.measure == measures[0] for each in device.timings)
        }
        if longest:
            slowest = max(longest, key=longest.__getitem__)
            yield Advice(
                setting=PREFIX + setting,
                current_s=current_s,
                at_least_s=max(1, math.ceil(_MARGIN * longest[slowest])),
                why=f"{_MARGIN} times the {longest[slowest]:.2f} s that {slowest} took {what}.",
            )

    yield from advice("READ_TIMEOUT_S", read_timeout_s(settings), "to answer a read", "read")
    yield from advice(
        "DEVICE_TIMEOUT_S",
        settings.device_timeout_s,
        "to free GPUs, take a write and show it",
        "write",
        "gpus_free",
        "write_shows",
        "read",
    )
    yield from advice("SETTLE_S", settings.settle_s, "to carry a write out", "write", "write_shows", "tables_follow")
    yield from advice("SWEEP_LAG_S", settings.sweep_lag_s, "to bring a write to the ports", "tables_follow")
