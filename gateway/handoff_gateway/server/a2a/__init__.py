"""A2A 1.0 over JSON-RPC: a task is a handoff, and its artifact is the reply."""
