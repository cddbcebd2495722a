"""Whole racks, reservations and capacity, from the command line."""

import json

from tests.support.reserving import day


async def test_a_contract_is_booked_extended_and_cancelled(cli):
    period = f"--starts {day(1)} --ends {day(9)}"
    assert "nothing was changed" in (await cli(f"reservation create blue --racks 2 {period} --dry-run")).err
    assert "There are no reservations" in (await cli("reservation list")).err
    booked = (await cli(f"reservation create blue --racks 2 {period} --at-end release")).out
    assert "r[00-01]-n[01-18]" in booked
    number = booked.split()[1]
    assert "1 whole rack." in (await cli("capacity")).out
    assert "3 whole racks." in (await cli(f"capacity --at {day(9)}")).out
    assert f"would fit from {day(9)}" in (await cli(f"reservation create gold --racks 2 {period}", status=1)).error
    assert "--count or --racks" in (await cli(f"reservation create gold {period}", status=1)).error

    extended = json.loads((await cli(f"reservation update {number} --ends {day(20)} --json")).out)
    assert (extended["ends_at"][:10], extended["at_end"]) == (day(20)[:10], "release")
    assert "booked" in (await cli("reservation list")).out
    await cli(f"reservation cancel {number}")
    assert "ended" in (await cli(f"reservation show {number}")).out


async def test_the_plan_for_whole_racks_prints_commands_that_work(cli, sim):
    await cli("allocate blue --racks 1")
    await cli("allocate gold r01-n01 r02-n01")
    commands = [line.strip() for line in (await cli("capacity --plan 1")).out.splitlines() if "fabricmgr" in line]
    assert len(commands) == 2
    for command in commands:
        await cli(command.removeprefix("fabricmgr "))
    await cli("release blue --racks 1")
    assert "2 whole racks." in (await cli("capacity")).out
    assert sorted([len(await sim.partitions(f"rack0{number}")) for number in range(3)]) == [0, 0, 1]
