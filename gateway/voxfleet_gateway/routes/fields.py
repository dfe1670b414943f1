"""What the routes' field checks have in common."""

import base64
import contextlib
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, ValidationError

from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import explain

_ERROR_CODES = {"missing": "missing_required_parameter", "extra_forbidden": "unknown_parameter"}


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


@contextlib.contextmanager
def explaining(kind: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fault = explain(error, kind, "field")
        code = _ERROR_CODES.get(fault.kind)
        raise InvalidRequestError(fault.message, param=fault.path or None, code=code) from None


def from_base64(text: str, param: str) -> bytes:
    """It may be a data URL."""
    try:
        return base64.b64decode(text.rpartition("base64,")[2])
    except ValueError:
        raise InvalidRequestError("input_audio.data is not base64.", param=param) from None
