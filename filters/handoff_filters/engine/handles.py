"""The handle: a stand-in that its maker can swap back for the value.

It is `hgk` and 20 digits. Models copy text that looks like a value more faithfully than a
placeholder, and these characters need no escape in any syntax.
"""

import re

HANDLE_LENGTH = 23
HANDLE = re.compile("hgk[0-9]{20}")
# A handle, or as much of one as the text ends in.
HANDLE_SO_FAR = re.compile(r"h(?:gk[0-9]{20}|(?:g(?:k[0-9]{0,19})?)?\Z)")


def keyed_hash(key: bytes, *parts: str) -> bytes:
    """HMAC-SHA256 of the parts, each with its length so that no two lists read the same."""
    import hmac  # Slow to import, and `redact` does not need it.

    encoded = (part.encode("utf-8", "surrogatepass") for part in parts)
    return hmac.digest(key, b"".join(b"%d:%b" % (len(it), it) for it in encoded), "sha256")


def make_handle(key: bytes, owner: str, value: str) -> str:
    """The same for one key, owner and value, and no help in guessing the value without the key."""
    return f"hgk{int.from_bytes(keyed_hash(key, 'handle', owner, value)) % 10**20:020}"
