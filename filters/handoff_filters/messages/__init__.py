"""Scanning of the bodies and events of any protocol, with no I/O."""
