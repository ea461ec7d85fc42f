"""The operator's console: static files (`assets`), and the few routes that `/v1` lacks (`api`)."""
