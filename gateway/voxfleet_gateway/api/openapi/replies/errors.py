from typing import Literal

from typing_extensions import TypedDict


class Error(TypedDict):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: str | None
    code: str | None


class Failure(TypedDict):
    error: Error
