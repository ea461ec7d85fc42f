"""What passes unscanned in one upstream's calls: the built-in exemptions and the operator's."""

import re
from dataclasses import replace
from fnmatch import translate
from functools import partial
from urllib.parse import unquote

from handoff_filters.messages import Policy, SignedTexts
from handoff_filters.messages import exemptions as rows
from handoff_gateway.config.relays import Upstream
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import links
from handoff_gateway.server.relay.target import Target

_MAX_LOGIN_BYTES = 64 * 1024
_GRANT = re.compile(rb'(?:^|&)grant_type=|^\s*\{.*"grant_type"\s*:', re.DOTALL)


class Passing:
    """Fits an upstream's policies to each call. A malformed path raises ValueError."""

    def __init__(self, config: Upstream, target: Target) -> None:
        self._target = target
        self._signed = SignedTexts()
        self._urls = [re.compile(translate(glob)) for glob in config.pass_urls]
        own = [rows.Exemption("pass_paths", path) for path in config.pass_paths]
        # By direction, and by whether the call is a login.
        self._exemptions = {
            ("requests", False): rows.Exemptions([*own, *rows.IN_REQUESTS]),
            ("requests", True): rows.Exemptions([*own, *rows.IN_REQUESTS, *rows.IN_LOGINS]),
            ("responses", False): rows.Exemptions([*own, *rows.IN_REPLIES]),
            ("responses", True): rows.Exemptions([*own, *rows.IN_REPLIES, *rows.IN_LOGIN_REPLIES]),
        }

    def covers(self, call: Call) -> bool:
        """Whether `pass_urls` names the call's path."""
        return any(url.match(unquote(call.path) or "/") for url in self._urls)

    def fit(self, policy: Policy, direction: str, call: Call) -> Policy:
        may_log_in = call.request.method == "POST" and call.body_size <= _MAX_LOGIN_BYTES
        is_login = may_log_in and bool(rows.LOGIN_URL.search(self._path(call)))
        if direction == "responses":
            is_login |= may_log_in and bool(_GRANT.search(call.body))
            # A token that is given for the vault's credential is as good as the credential.
            is_login &= not call.guarded
        return replace(
            policy,
            direction=direction,
            unscanned_as="pass_urls" if self.covers(call) else "scan",
            exemptions=self._exemptions[direction, is_login],
            signed=self._signed,
            relocate=partial(links.relocate, call, self._target),
        )

    def _path(self, call: Call) -> str:
        return call.path or self._target.base
