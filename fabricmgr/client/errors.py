"""Everything that the client raises is a `ClientError`."""

from fabricmgr.models.problems import Problem
from fabricmgr.models.tenants import Operation


class ClientError(Exception):
    """Its text names the cause and the way out."""


class InvalidInput(ClientError, ValueError):
    """The request could not be right, so it was not sent."""


class Unreachable(ClientError):
    """No answer came from a fabricmgr server. A change may still have been made."""


class ApiError(ClientError):
    """The server turned the request down, or the change failed."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return self.problem.detail

    @property
    def code(self) -> str:
        return self.problem.code

    @property
    def operation(self) -> Operation | None:
        """With `device_failed`: the operation and its rollback."""
        return self.problem.operation
