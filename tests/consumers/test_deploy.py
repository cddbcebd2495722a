"""deploy/, checked by the tools that read it. No container is built or run."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from fabricmgr.cli import commands
from fabricmgr.cli.app import app
from fabricmgr.discovery import import_all
from fabricmgr.settings import Settings
from fabricmgr_adapters.simulator.main import app as simulator
from tests.consumers.programs import KUBERNETES, PROMETHEUS, kube_apiserver

pytestmark = pytest.mark.consumers

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/fabricmgr"
HELM = KUBERNETES / "helm"
PROMTOOL = PROMETHEUS / "promtool"
COMPOSE = [ROOT / ".tools/deploy/bin/docker-compose", "--file", ROOT / "deploy/compose.yaml", "--env-file", os.devnull]


def run(*command, stdin=None, **environment):
    result = subprocess.run(command, input=stdin, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def assert_is_taken(program, arguments):
    import_all(commands)
    {"fabricmgr": app, "fabricmgr-sim": simulator}[program].parse_args(list(arguments), exit_on_error=False)


def test_the_chart_installs_where_pods_are_restricted(tmp_path):
    values = tmp_path / "values.yaml"
    roles = {"cn=ops, dc=example": "admin"}
    env = {"FABRICMGR_OIDC_ROLES": roles, "FABRICMGR_SETTLE_S": 90, "FABRICMGR_PAUSED": True}
    values.write_text(json.dumps({"env": env, "filesSecret": "certificates"}))
    run(HELM, "lint", "--strict", CHART, "--values", values)
    manifests = run(HELM, "template", "site", CHART, "--values", values).stdout

    with kube_apiserver(tmp_path) as cluster:
        cluster.kubectl("create namespace gpus")
        cluster.kubectl("label namespace gpus pod-security.kubernetes.io/warn=restricted")
        cluster.kubectl("apply -n gpus --dry-run=server --validate=strict --warnings-as-errors -f -", stdin=manifests)
        # Without its hook: no node is there to run the job.
        run(HELM, "install", "site", CHART, "-n", "gpus", "--values", values, "--no-hooks", **cluster.environment)
        found = json.loads(cluster.kubectl("get -n gpus deployments,services,poddisruptionbudgets -o json"))["items"]
    assert len(found) == 5

    pods = [each["spec"]["template"] for each in YAML().load_all(manifests) if "template" in each["spec"]]
    service = next(each for each in found if each["kind"] == "Service")["spec"]["selector"].items()
    served = [pod["spec"]["containers"][0] for pod in pods if service <= dict(pod["metadata"]["labels"]).items()]
    assert [container["args"][0] for container in served] == ["serve"]
    for container in (pod["spec"]["containers"][0] for pod in pods):
        assert_is_taken("fabricmgr", container["args"])
        assert container["image"] == f"fabricmgr:{version('fabricmgr')}"
        given = {each["name"]: json.loads(each["value"]) for each in container["env"] if "value" in each}
        assert given == env


def test_the_alerts_fire_when_they_should():
    run(PROMTOOL, "test", "rules", Path(__file__).with_name("alerts.yaml"))


def test_the_charts_rules_and_the_dashboards_queries_parse(tmp_path):
    options = "monitoring.enabled=true,monitoring.runbookUrl=https://wiki.example.net/gpus"
    rendered = YAML(typ="safe").load_all(run(HELM, "template", "site", CHART, "--set", options).stdout)
    (group,) = next(each for each in rendered if each["kind"] == "PrometheusRule")["spec"]["groups"]
    assert all(
        rule["annotations"]["runbook_url"].startswith("https://wiki.example.net/gpus#") for rule in group["rules"]
    )
    panels = json.loads((ROOT / "deploy/grafana/fabricmgr.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    group["rules"] += [{"record": f"panel{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [group]}))
    run(PROMTOOL, "check", "rules", tmp_path / "rules.yaml")


async def test_a_scrape_passes_promtools_lint(api):
    run(PROMTOOL, "check", "metrics", stdin=(await api.get(f"{api.url}/metrics")).text)


def test_compose_needs_its_secrets_and_starts_commands_that_exist():
    secrets = dict.fromkeys(("POSTGRES_PASSWORD", "FABRICMGR_ADMIN_TOKEN", "FABRICMGR_UFM_TOKEN"), "made-up")
    for name in secrets:
        with pytest.raises(AssertionError, match=name):
            run(*COMPOSE, "config", **secrets | {name: ""})
    services = json.loads(run(*COMPOSE, "config", "--format", "json", **secrets).stdout)["services"]
    for service in (each for each in services.values() if "build" in each):
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).exists()
        assert_is_taken((service["entrypoint"] or ["fabricmgr"])[0], service["command"])
    assert {name.removeprefix("FABRICMGR_").lower() for name in services["server"]["environment"]} <= {
        *Settings.model_fields
    }


@pytest.mark.parametrize("name", ["fabricmgr.service", "fabricmgr-agent.service"])
def test_systemd_takes_the_unit_and_finds_it_confined(tmp_path, name):
    unit = tmp_path / name
    unit.write_text((ROOT / "deploy/systemd" / unit.name).read_text().replace("/opt/fabricmgr", sys.prefix))
    assert unit.name not in run("systemd-analyze", "verify", unit).stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
