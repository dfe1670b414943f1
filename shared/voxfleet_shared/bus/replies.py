"""A task's reply on the wire: an outcome, which is `ok` or an error's name, and a JSON body."""

import json

from voxfleet_shared.errors import (
    InvalidRequestError,
    TaskFailedError,
    TensorMissingError,
    UnavailableError,
    VoxfleetError,
)
from voxfleet_shared.messages import Message

Outcome = Message | VoxfleetError

_OK = "ok"
_ERRORS = {
    error.__name__: error for error in (InvalidRequestError, TensorMissingError, UnavailableError)
}


def pack(outcome: Outcome) -> tuple[str, str]:
    if isinstance(outcome, VoxfleetError):
        fields = {"message": outcome.message, "param": outcome.param, "code": outcome.code}
        kinds = (name for name, kind in _ERRORS.items() if isinstance(outcome, kind))
        return next(kinds, TaskFailedError.__name__), json.dumps(fields)
    return _OK, outcome.model_dump_json()


def unpack(outcome: str, body: bytes) -> bytes:
    """Return a result's JSON, or raise the error that the worker sent."""
    if outcome == _OK:
        return body
    raise _ERRORS.get(outcome, TaskFailedError)(**json.loads(body))
