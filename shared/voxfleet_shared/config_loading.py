"""Gathers settings. Flags win over `VOXFLEET_*` variables, which win over the file or profile."""

import importlib.util
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from voxfleet_shared.config import Loading, Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role
from voxfleet_shared.validation import describe_error, describe_unknown

log = logging.getLogger(__name__)

ENV_PREFIX = "VOXFLEET_"
DEFAULT_PROFILE = "cpu"
_COMMAND_VARIABLES = ("bundle", "config", "load", "profile", "url", "worker_port")
_KEY_VARIABLE = re.compile(rf"{ENV_PREFIX}(API_KEY|KEYS(__((?!__).)+(__KEY)?)?)", re.IGNORECASE)
_PROFILES = files(__package__) / "profiles"

Tree = dict[str, Any]


def load_settings(
    *,
    config: Path | None = None,
    profile: str | None = None,
    sources: Sequence[str] = (),
    **flags: Any,
) -> Settings:
    """`sources` are extra models, served first. Alone, they replace the default profile's models.

    Only client commands pass `api_key`. For them an empty variable means there is no key to send.
    """
    if "api_key" not in flags:
        _refuse_empty_keys()
    config, profile = choose_origin(config, profile)
    variables = _read_environment()
    added = _models_from(sources)
    if config:
        base = _read_file(config)
    elif profile:
        base = _read_profile(profile)
        if added:  # Added models come first, so they become the defaults.
            base.pop("defaults", None)
    else:
        named = variables.get("models")
        own_models = added or (isinstance(named, dict) and any(map(_has_source, named.values())))
        base = {} if own_models else _read_profile(DEFAULT_PROFILE)
    given = {name: value for name, value in flags.items() if value is not None}
    tree = _merge(_merge(_merge({"models": added}, base), variables), {"models": added} | given)
    _apply_to_every_model(tree)
    return _override_replicas(_validate(tree, config), given.get("replicas", ()))


def choose_origin(config: Path | None, profile: str | None) -> tuple[Path | None, str | None]:
    """The file or the profile that the flags name, or else the variables."""
    if not config and not profile:
        named_file = os.environ.get(f"{ENV_PREFIX}CONFIG")
        config = Path(named_file) if named_file else None
        profile = None if config else os.environ.get(f"{ENV_PREFIX}PROFILE")
    if config and profile:
        raise SetupError("give either a profile or a config file, not both")
    return config, profile


def _apply_to_every_model(tree: Tree) -> None:
    """The variables that are not settings of their own."""
    if bundle := os.environ.get(f"{ENV_PREFIX}BUNDLE"):
        tree["bundle"] = bundle
    if load := os.environ.get(f"{ENV_PREFIX}LOAD"):
        if load not in get_args(Loading):
            raise SetupError(f"{ENV_PREFIX}LOAD should be {' or '.join(get_args(Loading))}")
        for model in _listed_models(tree):
            model["load"] = load


def load_config_file(config: Path) -> Settings:
    """Load the file alone, ignoring environment variables."""
    return _validate(_read_file(config), config)


def _validate(tree: Tree, config: Path | None) -> Settings:
    if bundle := tree.pop("bundle", None):  # A top-level bundle is every model's default.
        for model in _listed_models(tree):
            model["bundle"] = model.get("bundle") or bundle
    for model in _listed_models(tree):
        sources = model["source"] if isinstance(model["source"], list) else [model["source"]]
        if not model.get("family") and any(is_url_source(str(each)) for each in sources):
            model["family"] = "remote"
    try:
        settings = Settings.model_validate(tree)
    except ValidationError as error:
        origin = f"{config}: " if config else ""
        message = describe_error(error, Settings, "key").message
        if message.startswith("models"):  # It may quote a misplaced URL, with its password.
            message = re.sub(r"://\S+", "://...", message)
        raise SetupError(origin + message) from None
    if not settings.models:
        raise SetupError(f"{config}: no models are listed under 'models'")
    return settings


def _override_replicas(settings: Settings, roles: Iterable[str]) -> Settings:
    """`--replicas` also overrides the counts that models set for themselves."""
    tree = settings.model_dump()
    for role in map(Role, roles):
        for model in tree["models"].values():
            model["roles"].setdefault(role, {})["replicas"] = settings.replicas[role]
    return Settings.model_validate(tree)


def profile_names() -> list[str]:
    return sorted(entry.name.removesuffix(".yaml") for entry in _PROFILES.iterdir())


def is_folder_source(source: str) -> bool:
    return source.startswith((".", "/", "~")) or (
        not is_url_source(source) and Path(source).is_dir()
    )


def is_url_source(source: str) -> bool:
    return "://" in source


def _has_source(model: Any) -> bool:
    return isinstance(model, dict) and "source" in model


def _listed_models(tree: Tree) -> list[Tree]:
    models = tree.get("models")
    return list(filter(_has_source, models.values() if isinstance(models, dict) else ()))


def model_name(source: str) -> str:
    """The name of a model that was given only by its source."""
    if is_url_source(source):  # No part of it is used, since any may be a password.
        return "remote"
    unpinned = source if is_folder_source(source) else source.partition("@")[0]
    last_part = Path(unpinned).expanduser().resolve().name
    return "".join(c if c.isalnum() or c in "._" else "-" for c in last_part).lstrip(".-")


def _models_from(sources: Sequence[str]) -> Tree:
    models: Tree = {}
    for source in sources:
        if (name := model_name(source)) in models:
            raise SetupError(f"two models would be named '{name}'; name them in a config file")
        models[name] = {"source": source}
    return models


def _merge(base: Tree, override: Mapping[str, Any]) -> Tree:
    result = dict(base)
    for key, value in override.items():
        both_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = _merge(result[key], value) if both_nested else value
    return result


class _EnvSettings(Settings, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_nested_delimiter="__", env_ignore_empty=True
    )


def _refuse_empty_keys() -> None:
    """Other empty variables count as unset, but an empty key is likely an unset `$KEY`."""
    for name, value in os.environ.items():
        if _KEY_VARIABLE.fullmatch(name) and not value.strip():
            raise SetupError(f"{name} is empty; give it a key, or unset it")


def _read_environment() -> Tree:
    valid = [f"{ENV_PREFIX}{key.upper()}" for key in (*Settings.model_fields, *_COMMAND_VARIABLES)]
    for name in os.environ:
        # Only a warning: orchestrators add variables of their own under a service's name.
        if name.startswith(ENV_PREFIX) and name.partition("__")[0] not in valid:
            log.warning("ignoring %s", describe_unknown("variable", name, valid))
    try:
        return EnvSettingsSource(_EnvSettings)()
    except SettingsError as error:
        raise SetupError(f"a {ENV_PREFIX}* variable is not valid JSON: {error}") from None


def _read_profile(name: str) -> Tree:
    if name not in profile_names():
        raise SetupError(describe_unknown("profile", name, profile_names()))
    tree = _parse((_PROFILES / f"{name}.yaml").read_bytes(), name)
    for config in tree["models"].values():
        if (package := config.pop("if_installed", None)) and not importlib.util.find_spec(package):
            config["source"].remove(package)
    return tree


def _read_file(path: Path) -> Tree:
    try:
        tree = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    _resolve_paths(tree, path.absolute().parent)
    return tree


def _resolve_paths(tree: Tree, folder: Path) -> None:
    """Resolve relative paths against the config file's folder, not the working directory."""

    def resolve(source: Any) -> Any:
        if not isinstance(source, str) or not source or is_url_source(source):
            return source
        is_relative_folder = source.startswith(".") or (folder / source).is_dir()
        return os.path.normpath(folder / source) if is_relative_folder else source

    for section in (tree, *_listed_models(tree)):
        for key in ("data_dir", "cache_dir", "bundle"):
            if isinstance(section.get(key), str):
                section[key] = folder / Path(section[key]).expanduser()
    for model in _listed_models(tree):
        source = model["source"]
        model["source"] = [*map(resolve, source)] if isinstance(source, list) else resolve(source)
        for key in model.keys() & {"decoder_source", "segmentation_source"}:
            model[key] = resolve(model[key])


class _YamlLoader(yaml.SafeLoader):
    """Reads mapping keys as strings, so that `no` is not false, and refuses duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
            seen.add(str(key.value))
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


def _parse(content: bytes, origin: str) -> Tree:
    try:
        tree = yaml.load(content, _YamlLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise SetupError(f"{origin} is not UTF-8 or UTF-16 text") from None
    if not isinstance(tree, dict):
        raise SetupError(f"{origin} should hold keys and values, such as 'models:'")
    if tree.get("api_key", "") is None:
        raise SetupError(f"{origin}: api_key is empty, which would let everyone in")
    # A key with nothing under it, as when its lines are commented out, means the default.
    return {str(key): value for key, value in tree.items() if value is not None}
