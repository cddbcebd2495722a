"""The words in which a tenant is told of refusals and findings.

An operator's text can name other tenants, a device's address or the reason for a pause. So a tenant is never shown it,
not even filtered. It gets the words that are written here for the code, or a text that was written `ForAnyone`.
"""


class ForAnyone(str):
    """A text that speaks only of the request and of the caller's own tenant.

    Anything made from it is a plain string again, so a text is shown only as its author wrote it.
    """

    __slots__ = ()


DEVICE_ERROR = "The device reported an error. Your operator can see it."
_ASK = "Your operator can see why."
_MISDESCRIBED = f"The GPUs cannot be given InfiniBand of their own. Nothing was changed. {_ASK}"

REFUSALS = {
    "invalid_request": f"The request cannot be carried out as it is written. {_ASK}",
    "unauthenticated": "Sign in first.",
    "forbidden": "Your role does not allow this.",
    "not_found": "There is no such thing.",
    "unknown_node": "There is no such node.",
    "unknown_gpu": "There is no such GPU.",
    "stale": "It has changed since it was read. Read it again, then decide.",
    "rate_limited": "There have been too many requests. Try again shortly.",
    "gpu_unavailable": "Some of the GPUs are not available. Nothing was changed; try again, or ask your operator.",
    "node_shared": "Some of the GPUs are not available. Nothing was changed; ask for whole trays.",
    "tenant_busy": "Another operation is changing your tenant. Retry when it has ended.",
    "view_only": "Some of the hardware cannot be changed. Ask your operator.",
    "no_subnet": _MISDESCRIBED,
    "no_ports": _MISDESCRIBED,
    "paused": "Changes are paused by your operator. Running jobs are not affected; try again later.",
    "no_capacity": "There is no room for this now. Ask for fewer GPUs, or ask your operator.",
    "device_unavailable": "A device that this needs is not available now. Nothing was tried; retry shortly.",
    "database_unavailable": "The database cannot be reached. Retry shortly.",
}

FINDINGS = {
    "extra_member": "A partition held members of more than its own tenant, and this tenant is one of those concerned.",
    "late_write": "A deleted partition came back, and this tenant is one of those concerned.",
    "default_partition": "The factory default partition is back, and joins the rack's tenants.",
    "foreign_partition": "Some of the tenant's GPUs or ports are in a partition that is not its own.",
    "shared_pkey": "A shared PKey lets tenants talk to each other.",
    "service_stray": "Some of the tenant's ports are in a service that it does not use.",
    "default_pkey_full": "The default PKey has full members, which can reach every port.",
    "default_pkey_unknown": "The subnet manager does not report the default PKey's membership.",
    "write_unseen": "It accepted a change to the tenant's partition that it does not list yet.",
    "leftover_member": "The tenant's partition still has members that it has let go.",
    "partition_missing": "The tenant's partition is gone.",
    "missing_member": "The tenant's partition lacks some of its members.",
    "wrong_flags": "Some of the tenant's ports are not the kind of member of a PKey that they should be.",
    "controller_unhealthy": "The controller reports itself unhealthy, so what it lists cannot be relied on.",
    "port_conflict": "Two subnet managers list the same ports, so neither can be relied on for them.",
    "record_differs": "Our record of the tenant's partition is not what its holdings call for.",
    "shared_node": "Tenants share a host, which the fabric cannot divide.",
    "changing": "It was being changed while it was read. Audit again.",
    "unreadable": "It cannot be read.",
    "unwatched": "No server was watching it.",
    "port_table_differs": "The ports' own PKey tables are not as they should be.",
    "port_unknown": "Some of the tenant's ports are not on the fabric as recorded, so its real ports are not known. "
    "After a swap of hardware, the operator mends this with `fabricmgr node set`.",
    "port_unread": "Some ports are up, but their tables could not be read.",
    "witness_unreachable": "The ports' tables cannot be read.",
    "partitions_file_damaged": "The subnet manager's settings are damaged, so the ports' tables may change.",
    "partitions_file_invalid": "The subnet manager's settings have a mistake, so the ports' tables may change.",
}


def refusal(code: str, detail: str) -> str:
    return detail if isinstance(detail, ForAnyone) else REFUSALS.get(code, f"This cannot be done now. {_ASK}")


def finding(code: str, severity: str) -> str:
    """A finding with no words of its own is still told, since silence would pass for isolation."""
    what = "The tenant's isolation was breached." if severity == "breach" else "Something is not as it should be."
    return FINDINGS.get(code, f"{what} Your operator can see more.")
