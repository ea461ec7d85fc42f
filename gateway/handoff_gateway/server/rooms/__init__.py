"""Rooms: what one member sends goes, scanned, to all the others."""
