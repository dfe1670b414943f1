"""Mutates valid JSON into nearly valid JSON, for fuzzing."""

import json
import math

EDGE_VALUES = (
    *(None, True, 0, -1, 1e-320, 2**63, 10**400, math.inf, math.nan),
    *("", " ", "\0", "\ud800", "é\r\n", "../..", "x" * 300),
    *([], [[]], {}, {"type": []}),
)


def mutations(value, new):
    """Yield each way to put `new` at one position in the value, or to remove one field."""
    yield new
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in mutations(item, new))
    if isinstance(value, dict):
        yield value | {new if isinstance(new, str) else "surplus": 1}
        for key, item in value.items():
            if new is None:
                yield {name: each for name, each in value.items() if name != key}
            yield from (value | {key: each} for each in mutations(item, new))


def as_json(value):
    """Infinity is written as a number too large to hold, which is valid JSON."""
    return json.dumps(value).replace("Infinity", "1e999")
