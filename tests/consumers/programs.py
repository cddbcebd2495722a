"""The real programs that read what fabricmgr writes. scripts/install-consumers fetches them."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ClusterShell.NodeSet import NodeSet
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fabricmgr_adapters.simulator.fabric.programs import simulated_environment

TOOLS = Path(__file__).parents[2] / ".tools"
KUBERNETES = TOOLS / "kubernetes" / "bin"
PROMETHEUS = TOOLS / "prometheus" / "usr" / "bin"
SUITES = ["trixie", "forky"]

# Each run has its own network, mounts and host name, so nothing clashes and nothing is left behind.
_SLURM_SESSION = """
root=$1 work=$2
ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname localhost
mount --rbind /dev "$root/dev"; mount --rbind /proc "$root/proc"
mount --bind "$work" "$root/etc/slurm"; mount -t tmpfs none "$root/state"
chroot "$root" /usr/sbin/slurmctld -D -i >"$work/log" 2>&1 & daemon=$!
trap 'kill $daemon; wait $daemon' EXIT
for _ in {1..300}; do
    grep -q 'Running as primary' "$work/log" && break
    kill -0 $daemon || exit 3
    sleep .05
done
if [[ $3 ]]; then chroot "$root" $3 2>&1; else echo up; read -r _; fi
"""


class SlurmRefused(Exception):
    pass


@dataclass
class Slurm:
    suite: str
    folder: Path

    @property
    def root(self):
        return TOOLS / f"slurm-{self.suite}"

    @property
    def version(self):
        self.load([], "topology.conf", "")
        return re.search(r"\d+\.\d+\.\d+", self._unshared('chroot "$1" /usr/sbin/slurmctld -V').stdout)[0]

    def load(self, nodes, file_name, text, state="IDLE"):
        """IDLE nodes take jobs without a slurmd. Only UNKNOWN ones, the default, keep a drain over a reconfigure."""
        for old in self.folder.glob("topology.*"):
            old.unlink()
        (self.folder / file_name).write_text(text)
        settings = [
            "ClusterName=test",
            "SlurmctldHost=localhost(127.0.0.1)",
            "SlurmUser=root",
            "AuthType=auth/none",
            "CredType=cred/none",
            "StateSaveLocation=/state",
            "SlurmctldPidFile=/state/pid",
            "SelectType=select/cons_tres",
            "SlurmdTimeout=0",
            f"TopologyPlugin=topology/{'block' if 'BlockName' in text else 'tree'}",
            f"NodeName=DEFAULT CPUs=1 State={state}",
            *(f"NodeName={node} NodeAddr=127.0.0.1 Port={20001 + i}" for i, node in enumerate(nodes)),
            "PartitionName=all Nodes=ALL Default=YES",
        ]
        (self.folder / "slurm.conf").write_text("\n".join(settings) + "\n")

    def run(self, command):
        """Start slurmctld on the loaded file, and return what the command prints."""
        result = self._unshared(_SLURM_SESSION, self.folder, command)
        log = (self.folder / "log").read_text()
        if "Running as primary" not in log or "lack access" in log:
            raise SlurmRefused(log + result.stderr)
        return result.stdout

    @contextmanager
    def running(self):
        """Keep slurmctld up on the loaded file. Gives `scontrol`, and the environment in which a program finds it."""
        command = self._in_namespaces(_SLURM_SESSION, self.folder, "")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
            assert session.stdout.readline() == "up\n", (self.folder / "log").read_text()
            as_root = "" if os.geteuid() == 0 else "--user --preserve-credentials"
            launcher = self.folder / "bin" / "scontrol"
            launcher.parent.mkdir(exist_ok=True)
            enter = f"nsenter --target {session.pid} --net --mount --uts {as_root}"
            launcher.write_text(f'#!/bin/sh\nexec {enter} chroot {shlex.quote(str(self.root))} scontrol "$@"\n')
            launcher.chmod(0o755)

            def scontrol(arguments):
                return subprocess.check_output([launcher, *shlex.split(arguments)], text=True, timeout=60)

            yield scontrol, {"PATH": f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"}

    def groups(self, kind):
        """The nodes of each Block or Switch, as Slurm understood the file."""
        shown = re.findall(rf"{kind}Name=(\S+) .*?Nodes=(\S+)", self.run("scontrol show topology"))
        return {name: set(NodeSet(nodes)) for name, nodes in shown}

    def would_pick(self, nodes, segment):
        printed = self.run(f"sbatch --test-only -N{nodes} --segment={segment} --wrap true")
        picked = re.search(r"on nodes (\S+)", printed)
        return set(NodeSet(picked[1])) if picked else None

    def _unshared(self, script, *arguments):
        return subprocess.run(self._in_namespaces(script, *arguments), capture_output=True, text=True, timeout=60)

    def _in_namespaces(self, script, *arguments):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        return ["unshare", "--net", "--mount", "--uts", *as_root, "bash", "-c", script, "-", self.root, *arguments]


@dataclass
class Kubernetes:
    kubeconfig: Path

    @property
    def environment(self):
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.kubeconfig.parent / "cache"),
            "PATH": f"{KUBERNETES}{os.pathsep}{os.environ['PATH']}",
        }

    def kubectl(self, arguments, stdin=None, check=True):
        command = [KUBERNETES / "kubectl", *shlex.split(arguments)]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=self.environment, timeout=60)
        assert result.returncode == 0 or not check, result.stderr
        return result.stdout

    def items(self, what):
        return {each["metadata"]["name"]: each for each in json.loads(self.kubectl(f"get {what} -o json"))["items"]}

    def add_nodes(self, names, **labels):
        nodes = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}} for name in names]
        self.kubectl("create -f -", json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))

    @contextmanager
    def with_crds(self, *releases):
        """Serve the CRDs that those releases, such as `kueue-0.15.0`, publish."""
        files = " ".join(f"-f {shlex.quote(str(TOOLS / 'crds' / release))}.yaml" for release in releases)
        self.kubectl(f"create {files}")
        try:
            self.kubectl(f"wait --for=condition=established {files}")
            shutil.rmtree(self.kubeconfig.parent / "cache")  # kubectl remembers which resources there were.
            yield
        finally:
            self.kubectl(f"delete {files}")


@contextmanager
def kube_apiserver(folder):
    clients, peers, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    token = uuid.uuid4().hex
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "accounts.key").write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    cluster = Kubernetes(folder / "kubeconfig")
    cluster.kubeconfig.write_text(
        f"""
        current-context: test
        contexts: [{{name: test, context: {{cluster: test, user: admin}}}}]
        clusters: [{{name: test, cluster: {{server: "https://{api}", certificate-authority: certs/apiserver.crt}}}}]
        users: [{{name: admin, user: {{token: "{token}"}}}}]
        """
    )
    etcd = f"""--data-dir etcd --listen-client-urls http://{clients} --advertise-client-urls http://{clients}
        --listen-peer-urls http://{peers}"""
    server = f"""--etcd-servers=http://{clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={api.partition(":")[2]} --cert-dir=certs --endpoint-reconciler-type=none
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://localhost
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"""
    with ExitStack() as stack:
        stack.enter_context(running([KUBERNETES / "etcd", *etcd.split()], folder))
        stack.enter_context(running([KUBERNETES / "kube-apiserver", *server.split()], folder))
        wait_until(lambda: cluster.kubectl("get --raw /readyz", check=False) == "ok", timeout_s=120)
        yield cluster


def alertmanager_launcher(folder):
    """Debian's build reads its templates only from /usr/share, so it runs in a mount namespace that has them there."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'mount --bind "$0/../share" /usr/share && exec "$0/prometheus-alertmanager" "$@"'
    command = shlex.join(["unshare", "--mount", *as_root, "sh", "-c", script, str(PROMETHEUS)])
    launcher = folder / "alertmanager"
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def ibnetdiscover(fabric, folder, *options):
    """What the real program prints for a fabric that ibsim simulates and OpenSM has brought up."""
    env = simulated_environment(uuid.uuid4().hex) | {
        "SIM_HOST": re.search(r'^Ca\s+\d+ "(H-\w+)"', fabric.read_text(), re.MULTILINE)[1],
        "OSM_CACHE_DIR": str(folder),
        "OSM_TMP_DIR": str(folder),
    }
    log = folder / "subnet.log"
    log.write_text("")
    with ExitStack() as stack:
        stack.enter_context(running(["ibsim", "-s", "-n", fabric], folder, env | {"LD_PRELOAD": ""}))
        stack.enter_context(running(["opensm", "-F", os.devnull, "-f", log, "-d2"], folder, env))
        wait_until(lambda: "SUBNET UP" in log.read_text())
        command = ["ibnetdiscover", *options]
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=30).stdout


def wait_until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


@contextmanager
def running(command, folder, env=None):
    with (folder / f"{Path(command[0]).name}.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
