"""Streaming redaction of credentials."""
