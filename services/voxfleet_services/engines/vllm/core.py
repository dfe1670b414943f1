"""What runs inside vLLM's core process. Its executor is the one class there that we may choose."""

import logging
import os
import traceback
from typing import Any

from vllm.v1.executor.abstract import Executor
from vllm.v1.executor.multiproc_executor import MultiprocExecutor
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from voxfleet_services.engines.vllm.reaper import start_reaper

LAST_WORDS = "ENGINE_CORE_LAST_WORDS"
"""The variable that names a file for the reason why the core has failed."""


class _Supervised:
    def __init__(self, vllm_config: Any) -> None:
        self._reaper = start_reaper()
        logging.getLogger("vllm.v1.engine.core").addHandler(_LastWords())
        super().__init__(vllm_config)  # type: ignore[call-arg]


class _UniProc(_Supervised, UniProcExecutor):  # type: ignore[misc]
    pass


class _Multiproc(_Supervised, MultiprocExecutor):  # type: ignore[misc]
    pass


def executor_for(vllm_config: Any) -> Any:
    usual = Executor.get_class(vllm_config)
    return {UniProcExecutor: _UniProc, MultiprocExecutor: _Multiproc}.get(usual, usual)


class _LastWords(logging.FileHandler):
    """vLLM tells the parent only that the core has failed, and logs the reason."""

    def __init__(self) -> None:
        super().__init__(os.environ[LAST_WORDS], encoding="utf-8")
        self.addFilter(lambda record: record.levelno >= logging.ERROR and bool(record.exc_info))

    def format(self, record: logging.LogRecord) -> str:
        assert record.exc_info
        return "".join(traceback.format_exception_only(record.exc_info[1])).strip()
