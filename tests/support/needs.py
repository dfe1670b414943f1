import os

import pytest

from tests.support import reference


def missing(reason):
    """Skip a test whose input is absent, except in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def recordings(name, folder=0):
    from tests.support import corpus  # Its scorers are not on a bare GPU host.

    if not (path := corpus.FOLDERS[folder]).is_dir():
        missing(f"the speech corpus is not at {path}; set SPEECH_CORPUS")
    return corpus.rows(name, path)


def references(family):
    """The family's folder of reference material."""
    folder = reference.FOLDER / family
    if not folder.is_dir():
        missing(f"the {family} references are not at {folder}; set MODEL_REFERENCES")
    return folder


def reference_cases(family, key="cases"):
    """Parameters for a test that calls `references`.

    Without the folder there is still one, so that the test is skipped or fails, and is not lost.
    """
    if not (reference.FOLDER / family).is_dir():
        return [pytest.param(None, id="absent")]
    return [pytest.param(case, id=case["name"]) for case in reference.cases(family)[key]]
