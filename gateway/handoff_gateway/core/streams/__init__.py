"""Writing, logging and sealing the streams of a handoff."""
