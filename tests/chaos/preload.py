"""Imported once, by the process that gateways are forked from, so that each starts quickly."""

import uvloop  # noqa: F401

import handoff_gateway.cli.commands.serve  # noqa: F401
from handoff_filters import Redactor
from handoff_gateway.server.process.run import warm_up

warm_up(Redactor())  # Compiled patterns stay in their libraries' caches.
