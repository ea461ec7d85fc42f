"""The `handoff-gateway` command.

A command's module is imported only when it runs, so that `redact` starts without the server.
"""

from importlib import import_module
from keyword import iskeyword

import click

from handoff_gateway import __version__

# Each command is the attribute of its own name in the module given (`import_` for `import`).
_MODULES = {
    "demo": "demo",
    "serve": "serve",
    "reload": "reload",
    "agents": "agents",
    "send": "send",
    "listen": "listen",
    "board": "board",
    "handoffs": "handoffs",
    "findings": "findings",
    "audit": "audit",
    "redact": "redact",
    "rules": "rules",
    "relay": "relay",
    "wrap": "wrap",
    "bench": "bench",
    "export": "transfer",
    "import": "transfer",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.commands.{_MODULES[cmd_name]}")
        attribute = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(module, attribute)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="handoff-gateway")
def main() -> None:
    """Stream tokens between AI agents, with credentials redacted mid-stream."""
