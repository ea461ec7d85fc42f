"""The load generator, baselines and reports behind `handoff-gateway bench`."""
