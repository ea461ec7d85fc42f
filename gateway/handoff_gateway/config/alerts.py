"""Where to report a credential that is seen for the first time."""

from typing import Literal
from urllib.parse import urlsplit

from handoff_gateway.config.routes import Section


class Alert(Section, frozen=True, kw_only=True):
    """One `[[alerts]]` table."""

    url: str
    rules: list[str] = []  # Globs. Empty is every rule.
    confidence: Literal["low", "high"] = "low"  # The least.
    exposed: bool = False  # Only credentials that a reader had.
    secret_env: str | None = None  # Holds the signing key, if not the installation's own.

    def __post_init__(self) -> None:
        try:
            is_url = self.url.startswith(("http://", "https://")) and self.host
        except ValueError:
            is_url = False
        if not is_url:
            raise ValueError("`url` must look like https://HOST/PATH")

    def __repr__(self) -> str:
        return f"Alert({self.host})"

    @property
    def host(self) -> str:
        """All that may be logged of the URL."""
        return urlsplit(self.url).hostname or ""
