"""The benchmark behind `handoff-gateway bench`. Its interface is that command and its JSON."""
