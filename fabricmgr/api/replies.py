"""How an operation is answered."""

from litestar import Response

from fabricmgr.api.call import Call
from fabricmgr.api.problems import OperationFailed
from fabricmgr.control.operations import coordinator
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.models.tenants import Operation


async def run(request: Call, change: Change, options: Options) -> Response[Operation]:
    return answer(request, await coordinator.submit(request.plane.fencing, request.caller, change, options))


def answer(request: Call, operation: Operation) -> Response[Operation]:
    """Reply with an operation. 200 means succeeded or planned, and nothing else."""
    if operation.state == "running":
        return Response(operation, status_code=202, headers={"Location": f"/api/v1/operations/{operation.id}"})
    if operation.state in ("succeeded", "planned"):
        return Response(operation, status_code=200)
    raise OperationFailed(operation)
