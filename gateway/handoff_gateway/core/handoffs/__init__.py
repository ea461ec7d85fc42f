"""A handoff's stored record, its lifecycle, and what its sides and the operator can do to it."""
