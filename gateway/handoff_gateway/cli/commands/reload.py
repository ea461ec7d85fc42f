"""`handoff-gateway reload`: apply changed files without a restart."""

import click

from handoff_gateway.cli.api import Api, route
from handoff_gateway.cli.exits import asynchronous
from handoff_gateway.cli.target import Target, as_agent_or_operator, json_option
from handoff_gateway.cli.terminal import write_json
from handoff_gateway.server.api.reload import Reloaded


@click.command()
@json_option
@as_agent_or_operator
@asynchronous
async def reload(target: Target, as_json: bool) -> None:
    """Have a running gateway or relay read its files again.

    It applies rules, upstreams, the vault, routes, rooms, grants and TLS certificates on every
    worker, as SIGHUP does. Streams under way keep their rules. A bad file changes nothing.
    """
    reloaded = await Api(target).call("POST", route("admin", "reload"), Reloaded)
    if as_json:
        write_json(reloaded)
        return
    click.echo(f"Reloaded. The rules are version {reloaded.ruleset}.")
    if reloaded.needs_restart:
        click.echo(f"Not applied until a restart: {', '.join(reloaded.needs_restart)}", err=True)
