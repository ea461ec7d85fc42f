"""One upstream: its connections, and the policy for each direction."""

import logging
import ssl
from copy import copy
from dataclasses import replace

import aiohttp
from aiohttp import web

from handoff_filters import Finding, Redactor
from handoff_filters.engine import use_memory
from handoff_filters.messages import Guard, Policy, StreamAborted, custom
from handoff_gateway.config import ConfigError
from handoff_gateway.config.relays import Upstream
from handoff_gateway.core.observer import UnscannedLog
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.call import Call, advice, log
from handoff_gateway.server.relay import failures
from handoff_gateway.server.relay.passing import Passing
from handoff_gateway.server.relay.poll_sessions import PollSessions
from handoff_gateway.server.relay.target import Target
from handoff_gateway.server.relay.traffic import HAS_FAILED
from handoff_gateway.server.transport.responses import has_left


class _LoggingObserver(UnscannedLog):
    """Counts one direction of an upstream, and logs its findings."""

    def __init__(self, name: str, direction: str, *, observing: bool) -> None:
        super().__init__(f"{name}: {direction}")
        self._where = name, direction
        self.verb = "passed, unredacted," if observing else "hid"

    def found(self, finding: Finding, handoff_id: str | None = None) -> None:
        super().found(finding)
        rule = finding.rule
        count = self.findings[rule]
        # Each one at first, then ever more rarely, so that a stream of keys cannot fill the log.
        if count <= 10 or count.bit_count() == 1:
            log.info("%s: %s: %s a value: %s (%d so far)", *self._where, self.verb, rule, count)

    def log_totals(self) -> None:
        """Since not every finding is logged."""
        if self.scanned_chars:
            rules = ", ".join(f"{count} {rule}" for rule, count in self.findings.most_common())
            totals = self.scanned_chars, self.verb, rules or "nothing"
            log.info("%s: %s: in all, scanned %d characters and %s %s", *self._where, *totals)
        self.log_unscanned()


class UpstreamClient:
    """The relay for one upstream, between `open` and `close`. Bad settings raise ConfigError."""

    session: aiohttp.ClientSession

    def __init__(
        self, name: str, config: Upstream, redactor: Redactor, low_findings: int = 3
    ) -> None:
        self.name = name
        self.config = config
        self.polls = PollSessions()
        self.scanned: tuple[str, ...] = (
            ("requests", "responses") if config.scan == "both" else (config.scan,)
        )
        observing = config.on_risk == "observe"
        # Metrics read these.
        self.observers = {
            direction: _LoggingObserver(name, direction, observing=observing)
            for direction in ("requests", "responses")
        }
        try:
            self.target = Target(config.url)
            self._passing = Passing(config, self.target)
            path = config.text_path
            dialect = None if path is None else custom(path, config.key_path, config.end_when)
        except ValueError as error:
            raise ConfigError(f"upstream {name}: {error}") from None
        try:
            self._tls = (
                ssl.create_default_context(cafile=config.ca_file) if config.ca_file else True
            )
        except OSError:
            raise ConfigError(
                f"upstream {name}: ca_file is not a file of PEM certificates"
            ) from None
        policy = Policy(
            redactor,
            on_risk=config.on_risk,
            low_findings=low_findings,
            block_binary=config.binary == "block",
            whole_messages=config.whole_messages,
            join_ms=config.join_ms,
            dialect=dialect,
            max_event_bytes=config.max_event_bytes,
            max_body_bytes=config.max_body_bytes,
        )
        self._policies = {
            way: replace(policy, observer=observer, on_unknown_json=advice(log, f"{name}: {way}"))
            for way, observer in self.observers.items()
        }

    def succeed(self, old: "UpstreamClient") -> None:
        """After a reload, count on where the upstream's last client stopped."""
        for way, observer in old.observers.items():
            observer.verb, self.observers[way] = self.observers[way].verb, observer
            self._policies[way] = replace(self._policies[way], observer=observer)

    def open(self) -> None:
        if self.config.on_risk == "observe":
            log.warning(
                '%s: REDACTION IS OFF (on_risk = "observe"). Credentials are counted, and pass '
                "through unchanged.",
                self.name,
            )
        # Each upstream connection has a client's behind it, so a limit here would only queue.
        self._connector = aiohttp.TCPConnector(limit=0, ssl=self._tls)
        self.session = self.new_session()

    async def close(self) -> None:
        self.polls.close()
        await self.session.close()
        await self._connector.close()

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """A session that adds nothing to a request, and remembers nothing of a response."""
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(total=None, connect=self.config.connect_timeout_s),
            middlewares=middlewares,
        )

    def for_call(self, call: Call) -> "UpstreamClient":
        """This client, or for a call in `pass_urls` one that looks only for the vault's values."""
        if not self._passing.covers(call):
            return self
        passing = copy(self)
        passing.scanned = ("responses",) if call.guarded else ()
        return passing

    def scans(self, direction: str) -> bool:
        return direction in self.scanned

    def enforces(self, direction: str) -> bool:
        return self.scans(direction) and self.config.on_risk != "observe"

    def guard(self, direction: str, call: Call) -> Guard:
        guard = self._new_guard(direction, call)
        if call.history and direction == "requests":
            use_memory(guard.scanner, *call.history)
        call.watchers[direction](guard)
        return guard

    def _new_guard(self, direction: str, call: Call) -> Guard:
        policy = self._passing.fit(self._policies[direction], direction, call)
        policy = replace(policy, trip=call.trip)
        if direction == "requests":
            # An upstream cannot follow a pointer, so what is sent to it is never cut over.
            return Guard(policy)
        if call.guarded:
            policy = replace(policy, guarded=call.guarded)
        guard = Guard(policy, call.cutovers.new_pointer if call.cutovers else None)
        if self._passing.covers(call):
            guard.narrow("own")
        return guard

    def failed(self, request: web.Request, error: Exception) -> StreamAborted:
        """Explain a failure, and log it unless it only means that the client has left."""
        aborted = failures.explain(error)
        if not has_left(request):
            request[HAS_FAILED] = True
            level = logging.INFO if aborted.problem.code == Code.BLOCKED else logging.WARNING
            log.log(level, "%s: %s: %s", self.name, *aborted.problem[:2])
        return aborted
