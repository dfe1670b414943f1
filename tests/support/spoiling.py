# ruff: noqa  # SHIM
from tests.support.json_mutations import EDGE_VALUES as AWKWARD  # SHIM
from tests.support.json_mutations import as_json  # SHIM
from tests.support.json_mutations import mutations as spoilt  # SHIM

__all__ = ["AWKWARD", "as_json", "spoilt"]  # fmt: skip  # SHIM
