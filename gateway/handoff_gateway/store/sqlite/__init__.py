"""The store of a single gateway: one SQLite database in its data directory."""
