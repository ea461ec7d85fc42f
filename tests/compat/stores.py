"""What the tests and the writer of the released stores agree on."""

import hashlib
import json

from tests.compat.client import Client

# In the order in which the gateway issued them.
_TOKENS = ("operator", "researcher", "writer before rotation", "worker", "revoked", "writer")


def token(name):
    """Built from its number, so that none is committed."""
    return "hgw_" + hashlib.sha256(b"%d" % _TOKENS.index(name)).hexdigest()[:43]


def clients(url):
    return {name: Client(url, token(name)) for name in _TOKENS}


def save_redis(server, path):
    """As commands, one a line: unlike a snapshot file, any Redis or Valkey reads them."""
    commands = []
    for key in sorted(server.command("KEYS", "*")):
        assert server.command("TTL", key) == -1
        match server.command("TYPE", key):
            case b"hash":
                commands.append([b"HSET", key, *server.command("HGETALL", key)])
            case b"zset":
                scored = server.command("ZRANGE", key, 0, -1, "WITHSCORES")
                commands.append([b"ZADD", key, *reversed(scored)])
            case b"stream":
                entries = server.command("XRANGE", key, "-", "+")
                commands += [[b"XADD", key, entry, *fields] for entry, fields in entries]
            case kind:
                raise ValueError(f"{key} is a {kind}")
    lines = (json.dumps([word.decode("latin-1") for word in command]) for command in commands)
    path.write_text("".join(f"{line}\n" for line in lines))


def load_redis(server, path):
    for line in path.read_text().splitlines():
        server.command(*(word.encode("latin-1") for word in json.loads(line)))
