"""A retry is recognised across an upgrade, though the request's fingerprint is now made another way."""

from tests.support.api import gpus, ok, problem

# Each request, with the fingerprint that version 0.1 stored for it.
REQUESTS = [
    (
        "POST",
        "/allocate",
        gpus("r00-n01", "r00-n02:0,1"),
        "b74209f731fbe00e956c9545a599e98f2613a3cc3b49fca26fce52362bfbdad8",
    ),
    ("POST", "/allocate", {"count": 8}, "33225eae23b2cd7309cb6727b20c6e14311249d938700c49e44ac5b21f2c2ae6"),
    ("POST", "/release", gpus("r00-n01"), "1df3ce8401f4aa470b9985520da30bcaefc5f3eccb7cbf15e1603f61924201d5"),
    ("POST", "/replace", {"node": "r00-n02"}, "43134c4945840c48e79dd265fa21ffb62e019b270d89dc07fd9e189cf7e934c3"),
    (
        "POST",
        "/release?abandon=rack01",
        {"count": 4},
        "59123c9735b7dc4a193f13b4cf3a7ff18a40f01dc0bb9378b4d100f1b1ec3832",
    ),
    ("PUT", "/gpus", gpus(), "312771eaf97033067a1307db7b713300b9e85c14caabad91264b4a21097bbc60"),
    ("DELETE", "", None, "661055b2e36c9aee3dd0ea3dc205f523da1c6c056462bb1f505ba37b41bacbc4"),
]


async def test_a_key_that_the_first_release_stored_is_still_a_repeat(api):
    for method, path, body, fingerprint in REQUESTS:
        key = {"Idempotency-Key": fingerprint}
        first = ok(await api.request(method, f"/tenants/Blue{path}", json=body, headers=key))
        async with api.plane.database.statements() as db:
            sql = "UPDATE operations SET fingerprint = :key WHERE idempotency_key = :key AND fingerprint <> :key"
            assert await db.run(sql, key=fingerprint) == 1
        assert ok(await api.request(method, f"/tenants/blue{path}", json=body, headers=key)) == first
        problem(await api.request(method, f"/tenants/gold{path}", json=body, headers=key), 409, "idempotency_conflict")
    assert len(await api.items("/operations")) == len(REQUESTS)
