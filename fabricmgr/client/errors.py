"""Everything that the client raises is a `ClientError`."""

from fabricmgr.models.problems import Problem
from fabricmgr.models.tenants import Operation


class ClientError(Exception):
    """The base of the client's errors. Its text names the cause and the way out."""


class InvalidInput(ClientError, ValueError):
    """The request could not be right, so it was not sent."""


class Unreachable(ClientError):
    """No answer came from a fabricmgr server. A change may still have been made."""


class ApiError(ClientError):
    """The server turned the request down, or the change failed."""

    def __init__(self, problem: Problem, retry_after_s: int | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.retry_after_s = retry_after_s

    def __str__(self) -> str:
        return self.problem.detail

    @property
    def code(self) -> str:
        return self.problem.code

    @property
    def operation(self) -> Operation | None:
        """With `device_failed`: the operation and its rollback."""
        return self.problem.operation


def is_crowded_out(error: BaseException | None) -> bool:
    """Whether the caller was past its share of the server. Failed sign-ins get the same code, but a minute's wait."""
    return isinstance(error, ApiError) and error.code == "rate_limited" and (error.retry_after_s or 60) <= 10
