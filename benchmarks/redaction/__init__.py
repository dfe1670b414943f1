"""Redaction: its accuracy on others' sentences and on synthesised speech, and its speed."""
