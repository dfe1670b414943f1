import logging

import pytest

from voxfleet_shared.config import Settings
from voxfleet_shared.telemetry.logs import configure_logging


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_error_is_logged_with_its_traceback_but_not_the_input_that_it_quotes(
    capsys, monkeypatch, log_format
):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging("gateway", Settings(log_format=log_format))
    words = "my private words"
    try:
        try:
            int(words)
        except ValueError as error:
            raise ExceptionGroup("two", [KeyError(words), OSError("disk on fire")]) from error
    except ExceptionGroup:
        logging.getLogger("a library").exception("it failed")
    logged = capsys.readouterr().err
    assert words not in logged
    assert all(it in logged for it in ("int(words)", "ValueError", "KeyError", "disk on fire"))
