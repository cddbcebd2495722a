"""Settings and shorthands for the tests of `fabricmgr qualify`."""

import json


def environment(sim, folder, **settings):
    quick = {"device_timeout_s": 20, "settle_s": 0.2, "ufm_poll_s": 0.1, "heartbeat_s": 1, "warmup_s": 0}
    values = {"ufm_token": sim.token, "data_dir": folder, **quick, **settings}
    return {f"FABRICMGR_{name.upper()}": str(value) for name, value in values.items()}


def site_file(sim, folder, *, subnet=None, rack=None, subnets=True):
    """The simulator's site, with these fields on every subnet and rack."""
    site = {
        "subnets": [each | (subnet or {}) for each in sim.site["subnets"] if subnets],
        "racks": [each | (rack or {}) for each in sim.site["racks"]],
    }
    (folder / "site.json").write_text(json.dumps(site))
    return folder / "site.json"


class Report:
    def __init__(self, printed):
        self.printed, self.whole = printed, json.loads(printed)
        self.outcome, self.left = self.whole["outcome"], self.whole["left"]

    def device(self, name):
        return next(each for each in self.whole["devices"] if each["name"] == name)

    def entry(self, device, id):
        """An assumption or a variant, or nothing."""
        found = self.device(device)
        return next((each for each in found["assumptions"] + found["variants"] if each["id"] == id), {})

    def says(self, device, id):
        """An assumption's verdict, or a variant's value."""
        entry = self.entry(device, id)
        return entry.get("verdict") or entry.get("value")

    def having(self, verdict):
        devices = self.whole["devices"]
        return {(d["name"], each["id"]) for d in devices for each in d["assumptions"] if each["verdict"] == verdict}

    def timing(self, device, measure):
        return next(each for each in self.device(device)["timings"] if each["measure"] == measure)

    def advised(self, setting):
        return next(each["at_least_s"] for each in self.whole["advice"] if each["setting"] == f"FABRICMGR_{setting}")
