import os

import pytest

from harness import corpus


def missing(reason):
    """Skip a test whose input is absent, except in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def recordings(name):
    if not corpus.FOLDER.is_dir():
        missing(f"the speech corpus is not at {corpus.FOLDER}; set SPEECH_CORPUS")
    return corpus.rows(name)
