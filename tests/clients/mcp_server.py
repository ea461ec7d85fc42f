"""An MCP server on the official SDK. Its argument is the transport; it prints its port."""

import os
import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

server = MCPServer("keys")
KEY = os.environ["KEY"]


class Account(BaseModel):
    user: str
    password: int


@server.tool()
async def recite(context: Context) -> str:
    for at in range(0, len(KEY), 5):
        await context.report_progress(at, len(KEY), KEY[at : at + 5])
    print(f"recited {KEY}", file=sys.stderr)
    return f"it is {KEY}"


@server.tool()
def account() -> Account:
    return Account(user="app", password=83920174)


@server.tool()
def has_key(note: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Note"})]) -> bool:
    return KEY in note


if sys.argv[1] == "stdio":
    server.run()
else:
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    print("port", listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
