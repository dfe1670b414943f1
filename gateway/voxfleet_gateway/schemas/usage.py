"""The query and the reply of GET /v1/usage."""

import re
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator
from typing_extensions import TypedDict

from voxfleet_gateway.schemas.fields import Fields
from voxfleet_shared.errors import InvalidRequestError

MAX_USAGE_DAYS = 366


def _check_spelling(given: Any) -> Any:
    """Pydantic would also read a number as a Unix time."""
    if not (isinstance(given, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", given)):
        raise ValueError("should be a date such as 2027-01-31")
    return given


_Day = Annotated[date, BeforeValidator(_check_spelling)]


class UsageQuery(Fields):
    """Both days are in UTC, and are included."""

    start_date: _Day | None = None
    end_date: _Day | None = None

    def days(self, today: date) -> tuple[date, date]:
        last = self.end_date or max(today, self.start_date or today)
        first = self.start_date or date.fromordinal(max(last.toordinal() - MAX_USAGE_DAYS + 1, 1))
        if first > last:
            raise InvalidRequestError("start_date is after end_date.", param="start_date")
        if (count := (last - first).days + 1) > MAX_USAGE_DAYS:
            message = f"One request may cover {MAX_USAGE_DAYS} days, not {count:,}."
            raise InvalidRequestError(message, param="start_date")
        return first, last


class UsageRow(TypedDict):
    date: date
    model: str
    requests: int
    audio_seconds: float
    characters: int
    input_tokens: int
    output_tokens: int


class UsageList(TypedDict):
    data: list[UsageRow]
