"""Logging, as text or JSON. Pass structured fields as `extra={"fields": {...}}`."""

import json
import logging
import traceback
from datetime import UTC, datetime

from voxfleet_shared.config import Settings
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.telemetry.traces import trace_id

_PACKAGES = ("voxfleet", "voxfleet_gateway", "voxfleet_services", "voxfleet_shared")
_SAFE_TO_QUOTE = (AttributeError, ImportError, MemoryError, NameError, OSError, RuntimeError)
"""Other errors, such as a ValueError or a KeyError, tend to quote their input."""


def configure_logging(process: str, settings: Settings | None = None) -> None:
    """Libraries log only warnings and errors. `log_level` applies to voxfleet's own messages."""
    settings = settings or Settings()
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(process, as_json=settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(settings.log_level.upper())


class _Formatter(logging.Formatter):
    def __init__(self, process: str, as_json: bool) -> None:
        super().__init__()
        self._process = process
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        stack = "\n".join(map(_format_error, reversed(_chain(error, []))))
        ids = {"request_id": RequestContext.current().id, "trace_id": trace_id()}
        fields = {k: v for k, v in (getattr(record, "fields", {}) | ids).items() if v != ""}
        if not self._as_json:
            text = f"{self.formatTime(record, '%H:%M:%S')} {self._process}: {record.getMessage()}"
            text += "".join(f" {name}={value}" for name, value in fields.items())
            return f"{text}\n{stack}" if stack else text
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process,
            "message": record.getMessage(),
        }
        return json.dumps(line | fields | ({"stack": stack} if stack else {}), default=str)


def _chain(error: BaseException | None, seen: list[BaseException]) -> list[BaseException]:
    """Return the error, followed by its causes and the members of any exception group."""
    if error is not None and error not in seen:
        seen.append(error)
        context = None if error.__suppress_context__ else error.__context__
        for earlier in (*getattr(error, "exceptions", ()), error.__cause__ or context):
            _chain(earlier, seen)
    return seen


def _format_error(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    message = f": {error}" if isinstance(error, _SAFE_TO_QUOTE) else ""
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}{message}"
