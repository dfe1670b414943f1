"""Keeps a process that runs clients from reaching anything but this machine."""

import importlib.util
import logging
import os
import sys
import types


def isolate():
    # No client may find an account or a collector of the developer's.
    prefixes = ("LITELLM_", "LIVEKIT_", "OPENAI_", "OTEL_")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        del os.environ[name]
    # Otherwise LiteLLM fetches its table of prices, and reads any .env, as it is imported.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")
    os.environ["LITELLM_TELEMETRY_DISABLED"] = "true"
    sys.addaudithook(refuse_other_hosts)
    if not importlib.util.find_spec("pipecat_resampler"):
        sys.modules["pipecat_resampler"] = absent_resampler()


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect":
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        logging.getLogger(__name__).error("a client tried to reach %s", host)
        raise PermissionError(f"only 127.0.0.1 may be reached, not {host}")


def absent_resampler():
    """Pipecat imports this package, which the pins leave out. No rate here needs converting."""

    class Absent:
        def __init__(self, *rates):
            raise AssertionError(f"Pipecat wanted to resample: {rates}")

    module = types.ModuleType("pipecat_resampler")
    module.Resampler = module.StreamResampler = Absent
    return module
