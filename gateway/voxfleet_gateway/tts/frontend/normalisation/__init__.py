"""Text normalisation: rewrites numbers, dates, abbreviations and markup as they are spoken."""
