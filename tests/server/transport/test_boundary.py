"""An upgrade of aiohttp can break only `server/transport`, which depends on no other package."""

import ast
import re
from pathlib import Path

from handoff_gateway import server

ROOT = Path(server.__file__).parent
TRANSPORT = ROOT / "transport"
INTERNALS = re.compile(
    r"aiohttp\.(_|web_|client_|base_protocol|streams|helpers|http_(parser|writer|websocket))"
    r"|\bweb\.(RequestHandler|Server)\b|\.[gs]et_protocol$|\.(get|set)_write_buffer_"
    r"|request\.(writer|protocol)$|transport\.write$"
)


def references(path):
    """Each dotted name that a module imports or uses."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def reaches_inside(name):
    owner, _, attribute = name.rpartition(".")
    is_private = re.match("_[a-z]", attribute) and attribute not in ("_replace", "_asdict")
    return INTERNALS.search(name) or (is_private and owner not in ("self", "cls"))


def test_only_the_transport_uses_internals():
    folders = {
        path.parent if path.parent == TRANSPORT else (path.name, name)
        for path in ROOT.rglob("*.py")
        for name in filter(reaches_inside, references(path))
    }
    assert folders == {TRANSPORT}


def test_the_transport_imports_no_other_part_of_the_server():
    names = {name for path in TRANSPORT.glob("*.py") for name in references(path)}
    parts = {name.split(".")[2] for name in names if name.startswith(f"{server.__name__}.")}
    assert parts == {"transport"}
