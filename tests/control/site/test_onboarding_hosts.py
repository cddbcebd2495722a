"""Hosts without GPUs and service ports, in the tray sheet and the doctor."""

from fabricmgr.models.site import Site
from fabricmgr_adapters.simulator import Simulator
from tests.control.site.test_onboarding import outline
from tests.support.api import ok, problem
from tests.support.offerings import with_offerings


async def test_a_sheet_gives_hosts_and_service_ports_and_the_doctor_checks_them(serve):
    async with Simulator(racks=1, planes=2, subnets=2) as sim:
        api = await serve(ufm_token=sim.token)
        site, _ = with_offerings(sim.site, storage_subnet="compute2")

        async def imported(sheet, into=site):
            return await api.post("/site/import", json={"site": into, "sheet": sheet})

        # A sheet that says nothing of them leaves them, and the one that comes back holds them all.
        kept = ok(await imported("rack,tray,host\nrack00,0,r00-n01"))
        assert Site(**kept["site"]) == Site(**site)
        again = ok(await imported(kept["sheet"], outline(site) | {"hosts": []}))
        assert (Site(**again["site"]), again["warnings"]) == (Site(**site), [])

        hcas = sim.site["racks"][0]["nodes"][-1]["hcas"]
        storage = [ports[1] for ports in hcas]
        found = ok(await imported(f"Rack,Host,GPU count,Storage ports\nrow 7,r00-n18,0,{' '.join(storage)}"))
        assert found["site"]["hosts"][2] == {
            "name": "r00-n18",
            "ports": [ports[0] for ports in hcas],
            "service_ports": storage,
        }
        assert "matched by the names" in found["warnings"][0]
        for rows, words in {
            "x,cpu1,0,": "Line 2, host: 'cpu1' needs its `host ports`",
            "x,cpu1,0,1.2E+15": "turned into a number",
            "x,cpu1,0,0x1\nx,CPU1,0,0x2": "is on line 2 too",
            "x,r00-n01,0,0x1": "r00-n01",
        }.items():
            assert (
                words in problem(await imported(f"rack,host,gpus,host ports\n{rows}"), 400, "invalid_request")["detail"]
            )

        site["hosts"][0]["ports"], site["racks"][0]["nodes"][0]["service_ports"] = ["0x1"], ["0x2"]
        checks = ok(await api.post("/doctor", json=site))["checks"]
        assert {(each["device"], each["detail"]) for each in checks if each["check"] == "ports" and each["fix"]} == {
            ("rack00", "No subnet lists a port of r00-n01."),
            ("the hosts", "No subnet lists a port of login1."),
        }
