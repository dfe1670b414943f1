"""Errors in OpenAI's format, which replies, streams and calls all use."""

import logging
from typing import Literal

from typing_extensions import TypedDict

from voxfleet_shared.errors import VoxfleetError

log = logging.getLogger(__name__)


class ErrorObject(TypedDict):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: str | None
    code: str | None


class ErrorReply(TypedDict):
    error: ErrorObject


def to_voxfleet_error(error: Exception) -> VoxfleetError:
    """An unexpected exception is logged, and the client learns only its type."""
    if isinstance(error, VoxfleetError):
        return error
    log.error("a request failed", exc_info=error)
    return VoxfleetError(f"The gateway failed with {type(error).__name__}; see its log.")


def error_body(error: VoxfleetError) -> ErrorReply:
    return {
        "error": {
            "message": error.message,
            "type": "invalid_request_error" if error.status < 500 else "server_error",
            "param": error.param,
            "code": error.code,
        }
    }
