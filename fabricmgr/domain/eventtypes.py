"""The types of event that are logged, so that asking for any other is an error and not a silence."""

from fabricmgr.domain.errors import some

FAMILIES = {
    "breach": "default_partition default_pkey_full extra_member foreign_partition late_write "
    "port_table_differs shared_pkey",
    "device": "health polled ready trusted unavailable",
    "drift": "controller_unhealthy default_pkey_unknown free_in_shared_pkey service_stray "
    "leftover_member missing_member no_master_sm partition_missing "
    "partitions_file_damaged partitions_file_invalid port_conflict port_table_differs port_unknown port_unread "
    "standby_differs unknown_sm witness_unreachable write_unseen wrong_flags",
    "gpu": "health replaced",
    "incident": "ended",
    "maintenance": "cordoned paused resumed uncordoned wiped",
    "notice": "cancelled ended scheduled started",
    "node": "flapping healthy steady unhealthy",
    "operation": "rolled_back rolling_back started stuck succeeded",
    "parking": "parked unparked",
    "partition": "health",
    "port": "down up",
    "recovery": "compared decided failover forced needed restored",
    "repair": "default_partition done halted resumed service tables",
    "replica": "lost",
    "reservation": "booked cancelled changed delayed ended ending failed started",
    "site": "applied",
    "subnet": "recabled",
    "tenant": "created deleted updated",
    "token": "issued revoked",
    "tray": "failed kept replaced retired waiting",
    "webhook": "abandoned gap resumed stopped",
    "window": "cancelled ended scheduled started",
}


def why_unknown(name: str) -> str | None:
    """Say why a name is neither a type of event, such as `operation.stuck`, nor a family. None if it is."""
    family = name.partition(".")[0]
    types = [f"{family}.{each}" for each in FAMILIES.get(family, "").split()]
    if name in (*FAMILIES, *types):
        return None
    return f"{name[:80]!r} is not a type of event. Choose from {some(types or FAMILIES, len(FAMILIES))}."
