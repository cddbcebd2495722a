import pytest

from fabricmgr.control.replica.lease import Lapsed
from tests.support.black_hole import BlackHole


@pytest.mark.slow
async def test_a_claim_that_cannot_be_extended_has_lapsed_and_no_device_is_blamed(serve, database_url):
    async with BlackHole(database_url) as proxy:
        api = await serve(url=proxy.url(), lease_ttl_s=2)
        with api.plane.fencing.claim() as claim:
            proxy.swallow()
            with pytest.raises(Lapsed):
                await claim.next_step()
        assert proxy.swallowed
        proxy.heal()
        await api.stop()
