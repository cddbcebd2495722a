"""Whether a name is in use, or is still to be found in the history."""

from fabricmgr.store.database import Queries


async def has_tenant(db: Queries, name: str) -> bool:
    return bool(await db.value("SELECT EXISTS (SELECT FROM tenants WHERE lower(name) = lower(:name))", name=name))


async def has_node(db: Queries, name: str) -> bool:
    sql = """SELECT EXISTS (SELECT FROM nodes WHERE lower(name) = lower(:name))
        OR EXISTS (SELECT FROM hosts WHERE lower(name) = lower(:name))
        OR EXISTS (SELECT FROM operations WHERE nodes @> ARRAY[lower(:name)])"""
    return bool(await db.value(sql, name=name))


async def has_device(db: Queries, name: str) -> bool:
    sql = """SELECT EXISTS (SELECT FROM devices WHERE lower(name) = lower(:name))
        OR EXISTS (SELECT FROM events WHERE lower(device) = lower(:name))
        OR EXISTS (SELECT FROM incidents WHERE lower(device) = lower(:name))"""
    return bool(await db.value(sql, name=name))
