"""Turns the borrowable findings of a request into handles, and their values into loans.

A handle depends only on the installation's secret, the handoff and the value. So a replay, a seal
and another node all choose the same one.
"""

import re
import secrets
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from handoff_filters import Finding
from handoff_filters.engine import value_of
from handoff_gateway.core.secret import Secret
from handoff_gateway.protocol.errors import Code, GatewayError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_LOANS = 32  # Of one handoff, whose record holds them. Further values get markers.

# What a header can carry, and the echo guard can know again.
_LENDABLE = re.compile(r"[!-~][ -~]{4,4094}[!-~]")
_NONCE_BYTES = 12


class LentKey(NamedTuple):
    """A loan, decrypted."""

    rule: str
    prefix: str  # The public start, such as `ghp_`, which stands before the handle.
    value: str

    def __repr__(self) -> str:
        return f"LentKey({self.rule!r})"


class Lender:
    """Chooses handles for one request. `unsaved` must be committed before any of them goes out."""

    def __init__(
        self, secret: Secret, handoff_id: str, rules: Collection[str], saved: Iterable[str] = ()
    ) -> None:
        self.unsaved: dict[str, bytes] = {}  # Encrypted, by handle.
        self._secret = secret
        self._id = handoff_id
        self._rules = rules
        self._handles = set(saved)

    def handle_for(self, finding: Finding) -> str | None:
        value = value_of(finding) if finding.rule in self._rules else None
        if not value or not value.is_whole or value.decode or not _LENDABLE.fullmatch(value.value):
            return None
        handle = self._secret.handle(f"loan/{self._id}", value.credential)
        if handle not in self._handles:
            if len(self._handles) >= MAX_LOANS:
                return None
            self._handles.add(handle)
            nonce = secrets.token_bytes(_NONCE_BYTES)
            plain = "\n".join(LentKey(finding.rule, value.prefix, value.value)).encode()
            sealed = _cipher(self._secret).encrypt(nonce, plain, f"{self._id} {handle}".encode())
            self.unsaved[handle] = nonce + sealed
        return handle


def decrypt(secret: Secret, handoff_id: str, handle: str, loan: bytes) -> LentKey:
    from cryptography.exceptions import InvalidTag

    nonce, sealed = loan[:_NONCE_BYTES], loan[_NONCE_BYTES:]
    try:
        plain = _cipher(secret).decrypt(nonce, sealed, f"{handoff_id} {handle}".encode())
    except InvalidTag:
        message = "the key was lent under another secret; give every node the same HANDOFF_SECRET"
        raise GatewayError(Code.CREDENTIAL_UNAVAILABLE, message) from None
    return LentKey(*plain.decode().split("\n"))


def _cipher(secret: Secret) -> "AESGCM":
    # Imported at the first loan, so that a gateway that lends nothing starts without it.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(secret.derive_key("loans"))
