"""Hold what the product said to what the devices held. Nothing here comes from the product.

A statement cites a reading. It is false if the devices contradicted it from before that reading can have begun until
the answer arrived. A reading that is older than the product's own limit counts as one of that age.
"""

import asyncio
import math
from collections import Counter, defaultdict
from datetime import UTC, datetime

from tests.chaos.checker import DEFAULT_PARTITION
from tests.chaos.ledger import Finding
from tests.chaos.statements import seconds

_LOSES_MEMORY = ("replica: kill -9", "replica: SIGTERM", "PostgreSQL")
_CUTS_CALLS = ("UFM: down", "controller: down", "controller: restarts")


class Truth:
    def __init__(self, site, stays, ledger, listener, timings):
        self.findings = []
        self.counts = Counter()
        self._ledger, self._listener, self._reading_s = ledger, listener, listener.reading_s
        self._settle_s, self._stale_s = timings["settle_s"], 2 * timings["resync_s"] + timings["lease_ttl_s"]
        self._rack_of = {node["name"]: rack["name"] for rack in site["racks"] for node in rack["nodes"]}
        self._stays = [stay for stay in stays if not self._swapped(stay)]
        self._lasting = [stay for stay in self._stays if stay.until - stay.since >= self._reading_s]
        self._of_gpu = defaultdict(list)
        for stay in stays:
            self._of_gpu[stay.gpu].append(stay)

    async def judge(self, api, diary):
        await asyncio.to_thread(self._judge_statements)
        await asyncio.to_thread(self._judge_rollbacks, await api.items("/operations", limit=1000), diary)
        await self._judge_incidents(api, diary)
        return self

    def _judge_statements(self):
        for statement in self._listener.statements:
            self.counts[f"statements judged: {statement.word}"] += 1
            for contradiction in self._contradictions(statement):
                self._find(f"said {statement.word}", f"at {statement.asked_at:.3f}, though {contradiction}")

    def _swapped(self, stay):
        """Whose a port is, is in doubt while its tray is being swapped."""
        swaps = (swap for swap in self._ledger.swaps if swap.node == stay.gpu[0])
        return any(swap.at <= stay.until + self._reading_s and stay.since <= swap.mended_at for swap in swaps)

    def _exposed(self, stay, since, until):
        """The tenants that a stay surely exposed for all of that time. Empty if it may have been no breach."""
        ledger, host = self._ledger, stay.tenant
        if stay.answerable:  # The replay judges those.
            return set()
        owners = {each for each in ledger.tenants() if each != host and stay.gpu in ledger.kept(each, since, until)}
        stranger = host and (owners or not ledger.ever_possible(host, stay.gpu, until))
        return owners | ({host} if stranger and ledger.kept(host, since, until) else set())

    def _contradictions(self, statement):
        def began(device):
            cited = statement.read_at.get(device, statement.read_at.get(None))
            # A GPU stays on sale while UFM cannot be read, so `free` has no limit on a subnet's age.
            ageless = statement.word == "free" and device not in self._rack_of.values()
            return (cited if ageless else max(cited, statement.asked_at - self._stale_s)) - self._reading_s

        until, about = statement.answered_at, statement.about
        for stay in self._lasting:
            if stay.until < until or (since := began(stay.device)) < stay.since:
                continue
            if statement.word == "free":
                wrong = stay.gpu in about and stay.name != DEFAULT_PARTITION
            else:
                exposed = self._exposed(stay, since, until)
                wrong = about in exposed or (about == stay.device and exposed)
            if wrong:
                yield stay
        if statement.word == "verified":
            for gpu in self._ledger.kept(about, until, until):
                since = began(rack := self._rack_of[gpu[0]])
                homes = (stay for stay in self._of_gpu[gpu] if (stay.device, stay.tenant) == (rack, about))
                if gpu in self._ledger.kept(about, since, until) and not any(
                    stay.since <= until and since <= stay.until for stay in homes
                ):
                    yield f"{about}'s partition has lacked {gpu} since {since:.3f}"

    def _judge_rollbacks(self, operations, diary):
        """What an operation added must be gone. A write that had no answer may land unseen, and gets a reading."""
        asked = defaultdict(list)
        for operation in operations:
            for gpu in _added(operation):
                asked[operation["tenant"], gpu].append(seconds(operation["created_at"]))
        for operation in (each for each in operations if each["state"] == "rolled_back"):
            self.counts["statements judged: rolled_back"] += 1
            tenant, began, ended = operation["tenant"], *map(seconds, (operation["created_at"], operation["ended_at"]))
            for gpu in _added(operation):
                for stay in self._of_gpu[gpu]:
                    if stay.tenant == tenant and stay.answerable and began <= stay.write["time"] <= ended:
                        landed_in_time = stay.since < min(ended, stay.write["time"] + self._settle_s)
                        prompt = landed_in_time and not (stay.write["fault"] or _was_cut_off(stay, diary))
                        due = ended + (self._settle_s if prompt else self._stale_s + self._reading_s)
                        if stay.until > due and not any(began < at <= due for at in asked[tenant, gpu]):
                            self._find("said rolled back", f"operation {operation['id']} at {ended:.3f}, though {stay}")

    async def _judge_incidents(self, api, diary):
        incidents = await api.items("/incidents")
        self.findings += [Finding("incident not ended", str(each)) for each in incidents if not each["ended_at"]]
        reported, planted = set(), set()
        for stay in self._stays:
            for since, until, exposed in self._times_read(stay, diary):
                planted.add(stay.write["seq"])
                if not any(self._records(each, stay, exposed, since, until) for each in incidents):
                    self._find("incident missing", f"{sorted(exposed)} were exposed at {since:.3f}: {stay}")
                for tenant in {each for each in exposed if (each, since) not in reported}:
                    reported.add((tenant, since))
                    period = {"since": _text(since), "until": _text(until)}
                    if (await api.read(f"/tenants/{tenant}/report", **period))["verdict"] == "isolated":
                        self._find("said isolated", f"of {tenant} from {since:.3f} to {until:.3f}, though {stay}")
        self.counts["planted breaches that were read"] = len(planted)

    def _times_read(self, stay, diary):
        """Spans in which the product surely read a breach: it removed it, or it cites two readings within it."""
        if stay.answerable:
            return
        if self._read_before_removal(stay) and (exposed := self._exposed(stay, stay.since, stay.until)):
            # An operation that comes upon a breach records it as it ends, and a crash can come between the two.
            crashes = (each for each in diary if each["fault"].startswith(_LOSES_MEMORY))
            if not any(each["from"] < stay.until + self._reading_s and stay.since < each["until"] for each in crashes):
                yield stay.since, stay.until, exposed
        if stay.until - stay.since > self._reading_s:
            readings = self._listener.readings[stay.device]
            within = sorted(at for at in readings if stay.since + self._reading_s < at < stay.until)
            if within[1:] and (exposed := self._exposed(stay, within[0] - self._reading_s, within[1])):
                yield within[0], within[1], exposed

    def _read_before_removal(self, stay):
        """A removal names the member. A deletion does not, and may follow a reading from before the breach."""
        write = stay.our_removal
        return write and (write["call"] != "delete" or write["time"] - stay.since > self._reading_s)

    def _records(self, incident, stay, exposed, since, until):
        return (
            (incident["severity"], incident["device"]) == ("breach", stay.device)
            and exposed <= set(incident["tenants"])
            and "{}:{}".format(*stay.gpu) in incident["gpus"]
            and (seconds(incident["last_clean_at"]) or 0) <= until
            and since <= (seconds(incident["ended_at"]) or math.inf)
        )

    def _find(self, rule, detail):
        self.findings.append(Finding(rule, detail))


def _was_cut_off(stay, diary):
    """Whether the device closed its connections while the write was in its queue."""
    outages = (each for each in diary if each["where"] == stay.device and each["fault"].startswith(_CUTS_CALLS))
    return any(each["from"] <= stay.since and stay.write["time"] <= each["until"] for each in outages)


def _added(operation):
    return [(each["node"], index) for each in operation["added"] for index in each["indices"]]


def _text(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()
