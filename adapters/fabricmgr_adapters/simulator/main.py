"""The fabricmgr-sim command."""

import asyncio
import contextlib
import gc
import json
import os
import resource
import secrets
import shlex
import signal
import sys
import threading
from typing import Annotated

import grpc
import uvloop
from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.control import Control, control_app
from fabricmgr_adapters.simulator.fabric import CaptureError, FabricError
from fabricmgr_adapters.simulator.fabric.agent import AgentListener
from fabricmgr_adapters.simulator.fabric.control import AGENT, FabricControl
from fabricmgr_adapters.simulator.fabric.fleet import CapturedFleet
from fabricmgr_adapters.simulator.fleet import Fleet
from fabricmgr_adapters.simulator.host_names import HostNamesError
from fabricmgr_adapters.simulator.listeners import GrpcListener, HttpListener, Listener
from fabricmgr_adapters.simulator.nmxc import Controller
from fabricmgr_adapters.simulator.options import Layout, Network, Output
from fabricmgr_adapters.simulator.site_file import write_site, write_whole
from fabricmgr_adapters.simulator.ufm import Ufm

app = App(name="fabricmgr-sim", default_parameter=Parameter(negative=()), version_flags=())


def main() -> None:
    try:
        app(exit_on_error=False, print_error=False)
    except CycloptsError as error:
        cause = error.__cause__ or error.__context__
        sys.exit(f"fabricmgr-sim: {_problems(cause) if isinstance(cause, ValidationError) else error}")


def _problems(error: ValidationError) -> str:
    """Describe invalid options. Pydantic's own text repeats its input, which may hold a password."""
    return "; ".join(
        "".join(f"--{field}: ".replace("_", "-") for field in item["loc"][:1])
        + item["msg"].removeprefix("Value error, ")
        for item in error.errors()
    )


@app.default
def simulate(
    *,
    layout: Annotated[Layout | None, Parameter(name="*", group="Hardware")] = None,
    output: Annotated[Output | None, Parameter(name="*", group="Files")] = None,
    network: Annotated[Network | None, Parameter(name="*", group="Listening")] = None,
    behaviour: Annotated[Behaviour | None, Parameter(name="*", group="Behaviour")] = None,
) -> None:
    """Simulate NVLink controllers and UFM, and write the site document that describes them."""
    _raise_file_limit()
    try:
        with contextlib.ExitStack() as programs:
            options = layout or Layout(), output or Output(), network or Network(), behaviour or Behaviour()
            uvloop.run(_serve(*options, programs))
    except (OSError, CaptureError, FabricError, HostNamesError) as error:
        sys.exit(f"fabricmgr-sim: {error}")


async def _serve(
    layout: Layout, output: Output, network: Network, behaviour: Behaviour, programs: contextlib.ExitStack
) -> None:
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    if output.exit_with_stdin:
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()

    # The hardware is a great many objects that live for good: collections must not walk them.
    gc.disable()
    fleet = CapturedFleet(layout, behaviour, programs) if layout.fabric else Fleet(layout, behaviour)
    gc.freeze()
    gc.enable()

    given = network.ufm_token_file.read_text().strip() if network.ufm_token_file else network.ufm_token
    token = given or secrets.token_hex(16)
    password = network.ufm_password or secrets.token_hex(16)
    listeners = _listeners(fleet, network, token, f"{network.ufm_username}:{password}")
    host = network.advertise or {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(network.host, network.host)
    if isinstance(fleet, CapturedFleet):
        listeners[AGENT] = AgentListener(
            fleet.fabric,
            network.host,
            network.agent_port,
            network.agent_token or token,
            writes=layout.subnet_manager == "opensm",
        )
        control: Control = FabricControl(fleet, listeners, host)
    else:
        control = Control(fleet, listeners, host)
    api = HttpListener(control_app(control, token), network.host, network.control_port)
    try:
        await control.up()
        await api.up()
        if output.site_out:
            write_site(output.site_out, await control.site())
        if output.info_out:
            info = {"url": api.url(host), "token": token, "username": network.ufm_username, "password": password}
            write_whole(output.info_out, json.dumps(info), mode=0o600)
        _greet(fleet, output, api.url(host), None if given else token, bool(network.agent_token))
        await stopping.wait()
    finally:
        await asyncio.gather(*(listener.stop() for listener in (api, *listeners.values()) if listener.is_up))


def _listeners(fleet: Fleet, network: Network, token: str, ufm_login: str) -> dict[str, Listener]:
    credentials = None
    if network.nvlink_cert_file and network.nvlink_key_file:
        authority = network.nvlink_client_ca_file.read_bytes() if network.nvlink_client_ca_file else None
        pair = network.nvlink_key_file.read_bytes(), network.nvlink_cert_file.read_bytes()
        credentials = grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
    login = f"{network.nvlink_username}:{network.nvlink_password}" if network.nvlink_username else None
    listeners: dict[str, Listener] = {}
    for offset, rack in enumerate(fleet.racks.values()):
        port = network.rack_port and network.rack_port + offset
        if port > 65_535:
            raise OSError(f"--rack-port {network.rack_port} leaves no port for {rack.name}")
        listeners[rack.name] = GrpcListener(Controller(rack, login).handler(), network.host, port, credentials)
    for offset, subnet in enumerate(each for each in fleet.subnets.values() if each.name in fleet.devices):
        port = network.ufm_port and network.ufm_port + offset
        ufm = Ufm(subnet, token, ufm_login).app()
        listeners[subnet.name] = HttpListener(ufm, network.host, port, network.ufm_cert_file, network.ufm_key_file)
    return listeners


def _greet(fleet: Fleet, output: Output, url: str, new_token: str | None, has_agent_token: bool) -> None:
    gpus = sum(len(node.gpus) for node in fleet.nodes.values())
    print(f"Simulating {gpus:,} GPUs. Racks: {len(fleet.groups):,}. Subnets: {len(fleet.subnets)}.\n")
    if new_token:
        print(f"  export FABRICMGR_UFM_TOKEN={new_token}    # before fabricmgr serve")
    if fleet.layout.fabric and not has_agent_token:
        print("  export FABRICMGR_AGENT_TOKEN=$FABRICMGR_UFM_TOKEN")
    if output.site_out:
        print(f"  fabricmgr site apply {shlex.quote(str(output.site_out))}")
    print(f'  curl -H "Authorization: Bearer $FABRICMGR_UFM_TOKEN" {url}/state\n')
    print("Ctrl-C stops it.", flush=True)


def _stop_when_stdin_closes() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS reports a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65_536) if hard < 0 else hard, hard))
