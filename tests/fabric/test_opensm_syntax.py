"""Our reader of partitions files agrees with real OpenSM."""

import pytest

from fabricmgr_adapters.opensm.layout import read_layout
from fabricmgr_adapters.simulator.fabric import Fabric
from tests.support.infiniband import wait_until
from tests.support.partitions_files import MISLEADING, PORT, REJECTED, SOUND

pytestmark = pytest.mark.fabric

MARK = 0x55


@pytest.fixture(scope="module")
def fabric():
    with Fabric() as fabric:
        yield fabric


def table_after(fabric, text):
    fabric.sm.write(f"before={MARK} : {PORT} ;\n")
    wait_until(lambda: MARK in fabric.table(PORT))
    draft = fabric.folder / "draft"
    draft.write_bytes(text.encode("latin-1"))
    draft.replace(fabric.sm.partitions_file)
    fabric.sm.reload()
    wait_until(lambda: MARK not in fabric.table(PORT))
    return fabric.table(PORT)


@pytest.mark.parametrize("text", SOUND.values(), ids=SOUND)
def test_a_sound_file_gives_the_table_that_we_expect(fabric, text):
    allowed = read_layout(text.encode("latin-1")).allowed(PORT)
    assert set(table_after(fabric, text)) == {0x8000 | key for key in allowed.full} | allowed.limited


@pytest.mark.parametrize("text", REJECTED.values(), ids=REJECTED)
def test_a_rejected_file_opens_the_fabric(fabric, text):
    assert table_after(fabric, text) == [0xFFFF]


@pytest.mark.parametrize("text", MISLEADING.values(), ids=MISLEADING)
def test_opensm_takes_a_misleading_file(fabric, text):
    assert {0x77} < set(table_after(fabric, f"receipt=0x77 : {PORT} ;\n{text}"))
