"""The installation's secret, and the keyed hashes that come from it."""

import re
import secrets

from handoff_filters import Redactor
from handoff_filters.engine import keyed_hash, make_handle

# A built-in rule anchors on this prefix.
_GENERATED = re.compile(r"hgs_[\w-]{43}", re.ASCII)


def new_secret() -> str:
    return f"hgs_{secrets.token_urlsafe(32)}"


class Secret:
    """Keys handles, fingerprints and encryption. Without a text, it lasts for this process."""

    def __init__(self, text: str | None = None) -> None:
        self._text = text or new_secret()
        self._key = self._text.encode()

    def handle(self, owner: str, value: str) -> str:
        return make_handle(self._key, owner, value)

    def fingerprint(self, value: str) -> str:
        """Equal for one credential wherever it appears."""
        return keyed_hash(self._key, "fingerprint", value)[:8].hex()

    def derive_key(self, purpose: str) -> bytes:
        """32 bytes that tell nothing of the secret, or of the key for another purpose."""
        return keyed_hash(self._key, "key", purpose)

    def guarded_by(self, redactor: Redactor) -> Redactor:
        """The redactor, made to hide this secret too."""
        return redactor if _GENERATED.fullmatch(self._text) else redactor.guarding(self._text)
