"""Voice lookup, voice selection and voice validation."""
