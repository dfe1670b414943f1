"""Compares new settings with the running ones: what a reload applies, and what needs a restart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from voxfleet_shared.config import KeyConfig, Settings
from voxfleet_shared.errors import SetupError

RELOADABLE = (
    "models",
    "replicas",
    "aliases",
    "defaults",
    "voices",
    "lexicon",
    "api_key",
    "keys",
    "wyoming_key",
    "allowed_hosts",
    "outbound_hosts",
    "url_timeout_s",
    "redis_in_memory",
    "webhook_secret",
    "webrtc",
    "max_fields_mb",
    *(limit for limit in KeyConfig.model_fields if limit != "key"),
)
"""Each is read at every use, or handled by `Backend.reconfigure`. Any other needs a restart."""


@dataclass(frozen=True)
class ConfigChanges:
    """Changes are described by name only, because a value may be a secret."""

    settings: Settings
    """The new settings, with the running values of those that need a restart."""
    applied: list[str]
    needs_restart: list[str]

    def report(self) -> list[str]:
        stale = f"Not applied until a restart: {', '.join(self.needs_restart)}"
        return [*(self.applied or ["Nothing to apply."]), *([stale] if self.needs_restart else [])]


def compare_settings(running: Settings, new: Settings) -> ConfigChanges:
    """Raise if the new settings would let in clients that have no key."""
    if running.key_names() and not new.key_names():
        raise SetupError(
            "the new settings have no API key, which would let everyone in; "
            "keep a key, or restart to run without one"
        )
    live = [name for name in Settings.model_fields if name in RELOADABLE]
    fixed = [name for name in Settings.model_fields if name not in RELOADABLE]
    settings = running.model_copy(update={name: getattr(new, name) for name in live})
    if settings.wyoming_port is not None:  # It stays open, whatever the new file says.
        settings.wyoming_key_name()
    applied = [line for name in live for line in _describe(name, running, new)]
    if settings.models.keys() == running.models.keys() and [*new.models] != [*running.models]:
        applied.append("models: reordered")  # The first capable model is the default.
    stale = [path for name in fixed for path in _paths(name, running, new)]
    return ConfigChanges(settings, applied, stale)


def _describe(name: str, running: Settings, new: Settings) -> Iterator[str]:
    before, after = getattr(running, name), getattr(new, name)
    if not isinstance(before, Mapping):
        yield from (f"{path}: changed" for path in _paths(name, running, new))
        return
    for key in {**before, **after}:
        if key not in before or key not in after:
            yield f"{name}.{key}: {'added' if key in after else 'removed'}"
        elif before[key] != after[key]:
            fields = ", ".join(_differing_fields(before[key], after[key]))
            yield f"{name}.{key}: changed" + (f" ({fields})" if fields else "")


def _paths(name: str, running: Settings, new: Settings) -> list[str]:
    before, after = getattr(running, name), getattr(new, name)
    if before == after:
        return []
    return [f"{name}.{field}" for field in _differing_fields(before, after)] or [name]


def _differing_fields(before: Any, after: Any) -> list[str]:
    fields = type(before).model_fields if isinstance(before, BaseModel) else ()
    return [field for field in fields if getattr(before, field) != getattr(after, field)]
