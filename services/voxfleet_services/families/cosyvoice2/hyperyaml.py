"""Reads HyperPyYAML as plain data. Its tags name Python code, and none of that is ever run."""

import math
import re
from typing import Any

import yaml

_KEY = re.compile(r"<(\w+)>")
_PRODUCT = re.compile(r"<\w+>(\s*\*\s*<\w+>)+")


def parse(text: bytes) -> dict[str, Any]:
    """A tagged object becomes its arguments, and a `!ref` what it refers to.

    Raises ValueError with a reason that fits on one line.
    """
    try:
        document = yaml.load(text, _HyperLoader)
        if not isinstance(document, dict):
            raise ValueError("it should hold named values")
        return {key: _resolve(value, document) for key, value in document.items()}
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    except RecursionError:
        raise ValueError("one of its values refers to itself") from None


class _Reference(str):
    """The expression after a `!ref`."""


class _HyperLoader(yaml.SafeLoader):
    pass


def _construct_arguments(loader: _HyperLoader, _callable: str, node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else {}


def _construct_reference(loader: _HyperLoader, node: Any) -> _Reference:
    return _Reference(loader.construct_scalar(node))


_HyperLoader.add_constructor("!ref", _construct_reference)
yaml.add_multi_constructor("!", _construct_arguments, _HyperLoader)


def _resolve(value: object, document: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _resolve(each, document) for key, each in value.items()}
    if isinstance(value, list):
        return [_resolve(each, document) for each in value]
    return _evaluate(str(value), document) if isinstance(value, _Reference) else value


def _evaluate(expression: str, document: dict[str, Any]) -> object:
    keys = _KEY.findall(expression)
    if missing := [key for key in keys if key not in document]:
        raise ValueError(f"!ref names the missing key '{missing[0]}'")
    values = [_resolve(document[key], document) for key in keys]
    if _KEY.fullmatch(expression):
        return values[0]
    if _PRODUCT.fullmatch(expression) and all(isinstance(each, int | float) for each in values):
        return math.prod(values)
    # Left as text, which is refused by name if the setting is one that is used.
    return expression
