from tests.asr.test_transcripts import passage, spaced, transcript  # noqa: F401  # SHIM
