"""The control API. Each public method is served as POST /<name>, with its arguments as a JSON object."""

import asyncio
import hmac
import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, Literal

from litestar import Litestar, Request, Response, route
from pydantic import Field, ValidationError, validate_call
from pydantic_core import to_json

from fabricmgr_adapters.simulator import rack as nvlink
from fabricmgr_adapters.simulator import subnet as infiniband
from fabricmgr_adapters.simulator.behaviour import Seconds
from fabricmgr_adapters.simulator.device import Device, Refusal
from fabricmgr_adapters.simulator.faults import READ_KINDS, Fault, Kind
from fabricmgr_adapters.simulator.fleet import Fleet, find
from fabricmgr_adapters.simulator.hardware import Gpu, GpuHealth, hex64
from fabricmgr_adapters.simulator.journal import Call, Origin, Violation, Write
from fabricmgr_adapters.simulator.listeners import Listener
from fabricmgr_adapters.simulator.ufm_pkeys import parse_guid, parse_pkey

Devices = str | list[str] | None
Gpus = tuple[str | tuple[str, int], ...]  # A node's name stands for all of its GPUs.
Count = Annotated[int, Field(ge=0, lt=2**31)]
Edit = Literal["create", "delete", "add", "remove"]

READ_ONLY = ("site", "state", "writes", "violations", "counts", "faults", "hardware", "can_talk")


class Control:
    def __init__(self, fleet: Fleet, listeners: dict[str, Listener], advertised_host: str) -> None:
        self._fleet = fleet
        self._listeners = listeners
        self._host = advertised_host
        self._power = asyncio.Lock()

    async def site(self) -> dict[str, Any]:
        return self._fleet.site({name: listener.url(self._host) for name, listener in self._listeners.items()})

    async def state(self, device: Devices = None) -> dict[str, Any]:
        state: dict[str, Any] = {"racks": {}, "subnets": {}}
        for chosen in self._devices(device):
            state["racks" if chosen.name in self._fleet.racks else "subnets"][chosen.name] = chosen.state()
        return state

    async def writes(self, device: Devices = None, since: int = 0, outside: bool = False) -> list[Write]:
        names = {chosen.name for chosen in self._devices(device)}
        return [
            write
            for write in self._fleet.journal.writes
            if write.seq > since and write.device in names and (outside or write.origin != "outside")
        ]

    async def violations(self, origin: Origin | None = None) -> list[Violation]:
        return [violation for violation in self._fleet.journal.violations if origin in (None, violation.origin)]

    async def counts(self, device: Devices = None) -> dict[str, Any]:
        return {
            chosen.name: {
                "calls": chosen.calls,
                "total": chosen.calls.total(),
                "connections": len(chosen.peers),
                "streams": len(chosen.events.subscribers) if isinstance(chosen, nvlink.Rack) else 0,
            }
            for chosen in self._devices(device)
        }

    async def hardware(self, node: str) -> dict[str, Any]:
        found = find(self._fleet.nodes, node, "node")
        gpus = [
            {
                "uid": hex64(gpu.uid),
                "location": None if found.tray is None else str(gpu.location),
                "health": gpu.health,
                "ports": [
                    {"guid": hex64(port.guid), "subnet": port.subnet, "peer": port.peer.name, "active": port.active}
                    for port in gpu.ports
                ],
            }
            for gpu in found.gpus
        ]
        return {"rack": found.group, "present": found.present, "gpus": gpus}

    async def can_talk(self, one: str, other: str) -> bool:
        first, second = self._fleet.port(one), self._fleet.port(other)
        return first.subnet == second.subnet and self._fleet.subnets[first.subnet].can_talk(first, second)

    async def reset(self) -> None:
        self._fleet.reset()
        await self.clear_faults()
        self._fleet.faults.by_id.clear()
        await self.up()

    async def configure(self, device: Devices = None, **changes: Any) -> None:
        devices = self._devices(device)
        changed = {behaviour: behaviour.changed(changes) for behaviour in {chosen.behaviour for chosen in devices}}
        for chosen in devices:
            chosen.configure(changed[chosen.behaviour])

    async def fault(
        self,
        device: str | None,
        kind: Kind,
        call: Call | Literal["read"] | None = None,
        skip: Count = 0,
        count: Annotated[int, Field(ge=1)] | None = 1,
        code: Count | str | None = None,
        delay_s: Seconds | None = None,
    ) -> dict[str, Any]:
        if call == "read" and kind not in READ_KINDS:
            raise ValueError(f"a read can only be made to {', '.join(READ_KINDS)}")
        if device is not None:
            target = find(self._fleet.devices, device, "device")
            code = None if code is None else target.parse_code(code)
        elif code is not None:
            raise ValueError("a code needs a device, since controllers and UFMs have different ones")
        fault = Fault(next(self._fleet.faults.ids), device, kind, call, skip, count, code, delay_s)
        self._fleet.faults.arm(fault)
        return fault.report()

    async def faults(self, id: int | None = None) -> list[dict[str, Any]]:
        return [fault.report() for fault in self._faults(id)]

    async def release(self, id: int | None = None) -> None:
        for fault in self._faults(id):
            await fault.release()

    async def clear_faults(self, id: int | None = None) -> None:
        for fault in self._faults(id):
            self._fleet.faults.disarm(fault)
            fault.delay_s = 0  # For a write that has fired it but is still within its latency.
        await self.release(id)

    async def down(self, device: Devices = None) -> None:
        async with self._power:
            devices = self._devices(device)
            await asyncio.gather(*(self._listeners[chosen.name].down() for chosen in devices))
            for chosen in devices:
                if isinstance(chosen, nvlink.Rack):
                    chosen.restart(empty_s=0)

    async def up(self, device: Devices = None, empty_s: Seconds = 0) -> None:
        async with self._power:
            for chosen in self._devices(device):
                chosen.awake.set()
                if isinstance(chosen, nvlink.Rack) and not self._listeners[chosen.name].is_up:
                    chosen.restart(empty_s)
                await self._listeners[chosen.name].up()

    async def restart(self, device: Devices = None, empty_s: Seconds = 0) -> None:
        await self.down(device)
        await self.up(device, empty_s)

    async def hang(self, device: Devices = None) -> None:
        for chosen in self._devices(device):
            chosen.awake.clear()

    async def factory_reset(self, rack: str) -> None:
        find(self._fleet.racks, rack, "rack").factory_reset()

    async def set_domain_uuid(self, rack: str, domain_uuid: str | None = None) -> str:
        found = find(self._fleet.racks, rack, "rack")
        found.domain_uuid = str(uuid.uuid4()) if domain_uuid is None else domain_uuid
        found.hardware_changed()
        return found.domain_uuid

    async def edit_partition(
        self,
        rack: str,
        call: Edit,
        id: Count = 0,
        name: str = "",
        gpus: Gpus = (),
        by: nvlink.Kind | None = None,
        multicast_limit: Count = 0,
    ) -> int:
        found = find(self._fleet.racks, rack, "rack")
        chosen = self._gpus(gpus)
        if strays := [gpu.node.name for gpu in chosen if gpu.node.group != rack]:
            raise ValueError(f"{strays[0]} is not in {rack}")
        existing = found.find(id, name)
        by_uid = (by or (existing and existing.kind)) == "uid"
        members = [gpu.uid if by_uid else gpu.location for gpu in chosen]
        return found.edit(*found.prepare(nvlink.Change(call, id, name, members, multicast_limit)))

    async def edit_pkey(
        self,
        subnet: str,
        call: Edit,
        pkey: str,
        gpus: Gpus = (),
        guids: tuple[str, ...] = (),
        name: str | None = None,
        index0: bool = True,
        membership: infiniband.Membership = "full",
        ip_over_ib: bool = True,
    ) -> None:
        found = find(self._fleet.subnets, subnet, "subnet")
        ports = [port.guid for gpu in self._gpus(gpus) for port in gpu.ports if port.subnet == subnet]
        members = [infiniband.Member(guid, index0, membership) for guid in (*ports, *map(parse_guid, guids))]
        found.edit(*found.prepare(infiniband.Change(call, parse_pkey(pkey), members, name, ip_over_ib)))

    async def set_gpu_health(self, node: str, index: int, health: GpuHealth) -> None:
        self._fleet.alter(self._fleet.gpu(node, index), health=health)

    async def set_tray(self, node: str, present: bool) -> None:
        self._fleet.alter(find(self._fleet.nodes, node, "node"), present=present)

    async def swap_tray(self, node: str) -> dict[str, Any]:
        found = find(self._fleet.nodes, node, "node")
        self._fleet.swap_tray(found)
        return self._fleet.document(found)

    async def set_port(self, port: str, up: bool) -> None:
        self._fleet.alter(self._fleet.port(port), up=up)

    async def echo_port(self, subnet: str, port: str, listed: bool = True) -> None:
        other, found = find(self._fleet.subnets, subnet, "subnet"), self._fleet.port(port)
        if found.subnet == subnet or not isinstance(found.owner, Gpu):
            raise ValueError(f"give a host port of another subnet than {subnet}")
        other.echoes = tuple(echo for echo in other.echoes if echo is not found) + (found,) * listed
        other.hardware_changed()

    async def degrade_link(
        self,
        port: str,
        width: Literal["1x", "2x", "4x"] = "2x",
        speed: Literal["SDR", "DDR", "QDR", "FDR", "EDR", "HDR", "NDR", "XDR"] | None = None,
    ) -> None:
        found = self._fleet.port(port)
        speed_now = speed or found.speed
        for end in (found, found.peer):
            self._fleet.alter(end, width=width, speed=speed_now, degraded=width != "4x" or speed is not None)

    async def recable(self, one: str, other: str) -> None:
        first, second = self._fleet.port(one), self._fleet.port(other)
        if first.subnet != second.subnet or second in (first, first.peer):
            raise ValueError("the ports must be on different cables of one subnet")
        cables = (first, second.peer), (second, first.peer)
        if any(isinstance(end.owner, Gpu) and isinstance(peer.owner, Gpu) for end, peer in cables):
            raise ValueError("that would cable two hosts to each other")
        for end, peer in cables:
            self._fleet.alter(end, peer=peer)
            self._fleet.alter(peer, peer=end)

    def _devices(self, device: Devices) -> list[Device]:
        if device is None:
            return list(self._fleet.devices.values())
        return [find(self._fleet.devices, name, "device") for name in ([device] if isinstance(device, str) else device)]

    def _faults(self, id: int | None) -> list[Fault]:
        faults = self._fleet.faults.by_id
        return list(faults.values()) if id is None else [find(faults, id, "fault")]

    def _gpus(self, gpus: Iterable[str | tuple[str, int]]) -> list[Gpu]:
        found: list[Gpu] = []
        for gpu in gpus:
            found += find(self._fleet.nodes, gpu, "node").gpus if isinstance(gpu, str) else [self._fleet.gpu(*gpu)]
        return found


def control_app(control: Control, token: str) -> Litestar:
    calls: dict[str, Callable[..., Awaitable[object]]] = {
        name: validate_call(method)
        for name, method in inspect.getmembers(control, inspect.iscoroutinefunction)
        if not name.startswith("_")
    }

    def reply(status: int, content: object) -> Response[bytes]:
        return Response(to_json(content), status_code=status, media_type="application/json")

    @route("/{name:str}", http_method=["GET", "POST"])
    async def dispatch(request: Request[Any, Any, Any]) -> Response[bytes]:
        name = request.path_params["name"]
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            return reply(401, {"error": "send UFM's token as Authorization: Bearer TOKEN"})
        if name not in calls:
            return reply(404, {"error": f"there is no call {name!r}; there are {', '.join(calls)}"})
        if request.method == "GET" and name not in READ_ONLY:
            return reply(405, {"error": f"{name} changes something, so it takes POST"})
        try:
            arguments = json.loads(await request.body() or "{}")
            if not isinstance(arguments, dict):
                raise ValueError("the body must be a JSON object")
            return reply(200, await calls[name](**{**request.query_params, **arguments}))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            return reply(400, {"error": "; ".join(problems)})
        except ValueError as error:
            return reply(400, {"error": str(error)})
        except Refusal as refusal:
            return reply(409, {"error": str(refusal), "code": refusal.code})

    return Litestar([dispatch], openapi_config=None, logging_config=None)
