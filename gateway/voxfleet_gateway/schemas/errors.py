"""A failure in OpenAI's error shape."""

import logging
from typing import Any

from voxfleet_shared.errors import VoxfleetError

log = logging.getLogger(__name__)


def explained(error: Exception) -> VoxfleetError:
    if isinstance(error, VoxfleetError):
        return error
    log.error("a request failed", exc_info=error)
    return VoxfleetError(f"The gateway failed with {type(error).__name__}; see its log.")


def error_body(error: VoxfleetError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    details = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": details}
