"""Redaction: masks card numbers, phone numbers, email addresses and numbers in a transcript."""
