"""A reverse proxy that scans what it carries, for clients that know nothing of handoffs."""
