# ruff: noqa  # SHIM
from tests.support.stubs import CONFIG as CONFIG  # SHIM
from tests.support.stubs import ROLES as ROLES  # SHIM
from tests.support.stubs import STAGE as STAGE  # SHIM
from tests.support.stubs import UppercaseHandler as Shouter  # SHIM
from tests.support.stubs import worker_status as announcement  # SHIM
from tests.support.stubs import until as until  # SHIM
from tests.support.stubs import worker_loop as worker_loop  # SHIM
from tests.support.stubs import running_worker as working  # SHIM

__all__ = [
    "CONFIG",
    "ROLES",
    "STAGE",
    "Shouter",
    "announcement",
    "until",
    "worker_loop",
    "working",
]  # SHIM
