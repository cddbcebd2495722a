"""What each failure says about the call that met it. A controller reports most of them under gRPC status OK."""

from grpc import StatusCode
from grpc.aio import AioRpcError

from fabricmgr.domain.devices import Cause, Credentials, DeviceError, OutcomeUnknown, Refused, Temporary, Unreachable
from fabricmgr_adapters.messages import connection_cause, quote

RETURN_CODES: dict[int, tuple[type[DeviceError], str]] = {
    0: (OutcomeUnknown, "gave no return code"),
    2: (Refused, "rejected a parameter of the request"),
    3: (OutcomeUnknown, "failed without saying why"),
    4: (Refused, "does not support the request"),
    5: (Temporary, "is still starting"),
    6: (OutcomeUnknown, "timed out inside the fabric"),
    7: (Refused, "speaks another major version of the protocol"),
    8: (Temporary, "is busy with another request"),
    9: (Temporary, "has not configured its fabric yet"),
    10: (Unreachable, "does not accept our connection"),
    11: (OutcomeUnknown, "met an NVLink error"),
    12: (Refused, "does not know one of the GPUs, which may have been pulled or replaced"),
    13: (Temporary, "still has one of the GPUs in a partition"),
    14: (Temporary, "does not have one of the GPUs in this partition"),
    15: (Refused, "has run out of multicast groups or partitions"),
    16: (Temporary, "has a GPU that is not ready"),
    17: (Temporary, "already has this partition"),
    18: (Temporary, "already has a partition with this id"),
    19: (Temporary, "has no partition with this id"),
    20: (Temporary, "already has a partition with this name"),
    21: (Temporary, "has no partition with this name"),
    22: (Temporary, "has this id and this name on different partitions"),
    23: (Temporary, "is not ready"),
    # NMX-C 1.3 added these. Their numbers are inferred from Fabric Manager's.
    24: (Temporary, "already has one of the GPUs in this partition"),
    25: (Temporary, "still has one of the GPUs in another partition"),
    26: (OutcomeUnknown, "found miswired trunk links"),
    27: (OutcomeUnknown, "found too few trunk links"),
    28: (OutcomeUnknown, "found switches missing"),
    29: (OutcomeUnknown, "could not configure the partition's network"),
    30: (OutcomeUnknown, "could not program the partition's routes"),
    500: (OutcomeUnknown, "had an internal error"),
    501: (OutcomeUnknown, "had a database error"),
    502: (OutcomeUnknown, "has a corrupt database, which an operator must repair"),
    503: (Refused, "has an invalid configuration file, which an operator must repair"),
}
_ALREADY_SO = {14, 17, 18, 19, 20, 21, 24}


def from_return_code(code: int, *, write: bool) -> DeviceError:
    kind, cause = RETURN_CODES.get(code, (OutcomeUnknown, "gave an answer that fabricmgr does not know"))
    if kind is OutcomeUnknown and not write:
        kind = Unreachable
    return kind(f"the controller {cause} (return code {code})", cause=Cause.ALREADY_SO if code in _ALREADY_SO else None)


def from_status(error: AioRpcError, credentials: Credentials, *, write: bool) -> DeviceError:
    status, details = error.code(), error.details() or ""
    if status in (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED):
        settings = " and ".join(map(credentials.setting, ("NVLINK_USERNAME", "NVLINK_PASSWORD")))
        return Refused(f"the controller rejected our credentials; check {settings}", cause=Cause.CREDENTIALS)
    if status in (StatusCode.UNIMPLEMENTED, StatusCode.INVALID_ARGUMENT):
        return Refused(f"the controller does not accept the call: {quote(details, credentials)}")
    # With retries off, these words mean that gRPC never had a connection to put the call on.
    sent = not details.startswith("failed to connect to all addresses")
    kind = OutcomeUnknown if write and sent else Unreachable
    if status is StatusCode.DEADLINE_EXCEEDED:
        return kind("the controller did not answer in time")
    why, cause = connection_cause(details, credentials, "NVLINK", answered=sent)
    what = "the call to the controller failed" if sent else "cannot reach the controller"
    return kind(f"{what}: {why or status.name}", cause=cause)
