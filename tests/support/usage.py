"""A gateway's usage, as a client reads it."""

import contextlib
from collections import Counter, defaultdict


def by_model(response):
    """The sums over all days, since a test may run across midnight. Zeros are left out."""
    totals = defaultdict(Counter)
    for row in response.raise_for_status().json()["data"]:
        totals[row["model"]] += {k: v for k, v in row.items() if k not in ("date", "model")}
    return dict(totals)


@contextlib.contextmanager
def usage_during(gateway):
    """Gives a dictionary that, after the block, has each model's growth."""
    before, grown = by_model(gateway.http.get("/v1/usage")), {}
    yield grown
    for model, after in by_model(gateway.http.get("/v1/usage")).items():
        if change := after - before.get(model, Counter()):
            grown[model] = dict(change)
