"""What callers, callees, the operator and the passing of time do to a handoff."""
