"""Real Prometheus and Alertmanager, with the chart's rules and the manual's receiver, between a host and a pager."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.consumers.programs import PROMETHEUS, alertmanager_launcher, free_ports, running
from tests.support.api import ok, until_passes
from tests.support.repairing import until_health

pytestmark = pytest.mark.consumers

ROOT = Path(__file__).parents[2]
METRICS_TOKEN = "the-metrics-token-of-the-tests"
XID = {"alert": "GpuFellOffTheBus", "expr": "DCGM_FI_DEV_XID_ERRORS == 79", "annotations": {"summary": "Xid 79"}}


class Neighbours(BaseHTTPRequestHandler):
    """A host's dcgm-exporter for GET, and a pager for POST."""

    def do_GET(self):
        self.answer(f'DCGM_FI_DEV_XID_ERRORS{{gpu="0",Hostname="r00-n01.example.net"}} {self.server.xid}\n')

    def do_POST(self):
        self.server.pages += json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
        self.answer("")

    def answer(self, text):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def neighbours():
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbours) as server:
        server.xid, server.pages = 0, []
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def monitoring(folder, url, monitor_token, others):
    prometheus, alertmanager = (f"127.0.0.1:{port}" for port in free_ports(2))
    rules = YAML(typ="safe").load(ROOT / "deploy/helm/fabricmgr/files/alerts.yaml")
    for rule in rules["groups"][0]["rules"]:
        rule["for"] = "2s"  # promtool's tests hold how long each waits.
    rules["groups"].append({"name": "hosts", "rules": [XID]})
    [manuals] = re.findall(r"```yaml\n(receivers:.*?)```", (ROOT / "docs/operate/repairs.md").read_text(), re.DOTALL)
    manuals = manuals.replace("https://fabricmgr.example.net:8470", url).replace("/etc/alertmanager", str(folder))
    pager = {"name": "pager", "webhook_configs": [{"url": f"http://{others}"}]}
    route = {"receiver": "pager", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
    route["routes"] = [{"receiver": "fabricmgr", "matchers": [f"alertname={XID['alert']}"]}]
    ours = {
        "static_configs": [{"targets": [url.removeprefix("http://")]}],
        "authorization": {"credentials": METRICS_TOKEN},
    }
    files = {
        "rules": rules,
        "alertmanager": {"route": route, "receivers": [pager, *YAML(typ="safe").load(manuals)["receivers"]]},
        "prometheus": {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [
                {"job_name": "fabricmgr", **ours},
                {"job_name": "dcgm", "static_configs": [{"targets": [others]}]},
            ],
        },
    }
    for name, content in files.items():
        (folder / f"{name}.yml").write_text(json.dumps(content))
    (folder / "fabricmgr-token").write_text(monitor_token)
    routing = f"""--config.file=alertmanager.yml --storage.path=alerts --web.listen-address={alertmanager}
        --cluster.listen-address="""
    scraping = f"""--config.file=prometheus.yml --storage.tsdb.path=series --web.listen-address={prometheus}
        --rules.alert.resend-delay=1s"""
    with (
        running([alertmanager_launcher(folder), *routing.split()], folder),
        running([PROMETHEUS / "prometheus", *scraping.split()], folder),
    ):
        yield


async def test_a_hosts_alert_marks_its_node_and_its_tenants_failed_tray_reaches_the_pager(serve, sim, tmp_path):
    api = await (await serve(metrics_token=METRICS_TOKEN)).set_up(sim.site)
    ok(await api.allocate("blue", "r00-n01"))
    token = ok(await api.post("/tokens", json={"name": "alertmanager", "role": "monitor"}))["token"]

    async def paged(status):
        async def arrived():
            found = [page for page in outside.pages if page["labels"]["alertname"] == "FabricmgrTenantTrayFailed"]
            assert found and found[-1]["status"] == status, (tmp_path / "alertmanager.log").read_text()
            return found[-1]

        return await until_passes(arrived, timeout_s=90)

    with neighbours() as outside, monitoring(tmp_path, api.url, token, f"127.0.0.1:{outside.server_port}"):
        outside.xid = 79
        page = await paged("firing")
        assert page["labels"]["tenant"] == "blue"
        assert page["annotations"]["runbook_url"] == "docs/operate/runbook.md#a-tray-has-failed"
        [source] = (await until_health(api, "r00-n01", healthy=False))["sources"]
        assert (source["source"], source["reason"]) == ("alertmanager", "GpuFellOffTheBus: Xid 79")

        outside.xid = 0
        await until_health(api, "r00-n01", healthy=True)
        await paged("resolved")
