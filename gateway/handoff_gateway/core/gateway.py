"""One node: the parts of the core, wired together over a store."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from handoff_filters import Redactor
from handoff_gateway.config import Config
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.board.permissions import Permissions
from handoff_gateway.core.board.watcher import Watcher
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.core.handoffs.grants import Grants
from handoff_gateway.core.handoffs.loans import Loans
from handoff_gateway.core.handoffs.repository import HandoffRepository
from handoff_gateway.core.health import WatchedStore
from handoff_gateway.core.observer import Observer
from handoff_gateway.core.operations.actions import Handoffs
from handoff_gateway.core.operations.hindsight import Hindsight
from handoff_gateway.core.operations.maintenance import Maintenance
from handoff_gateway.core.operations.opening import Opener
from handoff_gateway.core.operations.operator import Operator
from handoff_gateway.core.operations.streaming import Streams
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.quotas import Quotas
from handoff_gateway.core.routing.bids import Bids
from handoff_gateway.core.routing.contracts import Schemas
from handoff_gateway.core.routing.directory import Directory
from handoff_gateway.core.routing.offers import Offers
from handoff_gateway.core.routing.router import AskModel, Routing
from handoff_gateway.core.rule_archive import RuleArchive
from handoff_gateway.core.secret import Secret
from handoff_gateway.core.streams.log import Logs
from handoff_gateway.core.tokens import Tokens
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol import events, requests
from handoff_gateway.store.contract import Store, Unavailable

# The requests that mean the same on a socket and over HTTP, since they subscribe to nothing.
Operation: TypeAlias = (
    requests.Chunk
    | requests.End
    | requests.Interrupt
    | requests.Listen
    | requests.Refuse
    | requests.Complete
    | requests.Fail
    | requests.Cancel
    | requests.Renew
    | requests.Inspect
    | requests.Decide
    | requests.Register
    | requests.ListAgents
    | requests.BoardRequest
)


class Gateway:
    """Builds the services of one node, each from those before it, and starts and stops them."""

    def __init__(
        self,
        config: Config,
        store: Store,
        redactor: Redactor,
        *,
        secret: Secret | None = None,
        ask_model: AskModel | None = None,
        observer: Observer | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config = config
        self.secret = secret or Secret()
        self.clock = clock
        self.observer = observer = observer or Observer()
        self.node = node = secrets.token_hex(8)
        self.draining = False

        self.store = store = WatchedStore(store, observer)
        self.bus = bus = Bus(store)
        self.background = tasks = Background(config.limits)
        self.quotas = quotas = Quotas(config.limits)
        self.audit = audit = Audit(store, clock)
        self.findings = findings = Findings(
            store, bus, tasks, audit, self.secret, lambda: self.config, clock
        )
        self.rule_archive = archive = RuleArchive(store)
        self.value_scanner = scanner = ValueScanner(
            redactor, archive, config, tasks, observer, findings
        )
        self.tokens = tokens = Tokens(store)
        self.permissions = permissions = Permissions(config)
        self.logs = logs = Logs(store, bus, tasks)
        self.board = board = Board(store, scanner, permissions, audit, config.retention, clock)
        self.watch_board = partial(Watcher, bus, tasks, scanner, permissions)
        self.repository = repo = HandoffRepository(store, bus, tasks, board, audit, logs)
        permissions.handed = Grants(repo).find
        self.loans = loans = Loans(config, repo, self.secret)

        schemas = Schemas(tasks)
        self.directory = directory = Directory(store, scanner, tasks, node)
        self.bids = Bids(bus)
        self.routing = routing = Routing(
            config, store, scanner, schemas, directory, tokens, self.bids, clock, ask_model
        )
        self.offers = offers = Offers(
            store, bus, tasks, repo, scanner, schemas, directory, routing, clock
        )

        hindsight = Hindsight(tasks, repo, board, loans, scanner, observer)
        self.streams = streams = Streams(
            config, tasks, repo, board, loans, hindsight, scanner, quotas, observer, clock
        )
        self.handoffs = Handoffs(
            config,
            store,
            tasks,
            repo,
            board,
            logs,
            scanner,
            schemas,
            directory,
            streams,
            hindsight,
            clock,
        )
        self.opener = Opener(
            config,
            repo,
            board,
            permissions,
            loans,
            scanner,
            routing,
            offers,
            streams,
            hindsight,
            self.handoffs,
            clock,
        )
        self.operator = Operator(store, repo, board, audit, findings, routing, self.opener, clock)
        self.maintenance = Maintenance(
            config,
            store,
            bus,
            tasks,
            repo,
            board,
            audit,
            findings,
            directory,
            routing,
            offers,
            node,
            clock,
        )

    @property
    def redactor(self) -> Redactor:
        """The rules in force. Whoever begins a stream keeps them until it ends."""
        return self.value_scanner.redactor

    def reconfigure(self, config: Config, redactor: Redactor) -> None:
        for table in config.__struct_fields__:
            setattr(self.config, table, getattr(config, table))
        self.value_scanner.redactor = redactor

    async def start(self) -> None:
        await self.rule_archive.save(self.redactor)
        await self.findings.allowlist.refresh()
        await self.maintenance.start()

    async def close(self) -> None:
        """Commit what was forwarded, and leave. Close the sessions first."""
        try:
            await self.findings.recorder.close()
            with suppress(Unavailable):
                await self.logs.flush_all()
                # On SQLite the next start releases this node's handoffs, so time spent down
                # does not count against their grace period.
                if self.store.shared:
                    await self.maintenance.release_dead_node(self.node)
        finally:
            self.observer.log_unscanned()
            await self.background.close()
            await self.store.close()

    async def perform(self, peer: Peer, request: Operation) -> events.Answer | None:
        match request:
            case requests.Chunk():
                await self.streams.write(peer, request)
            case requests.End():
                await self.streams.end(peer, request)
            case requests.Interrupt():
                await self.handoffs.interrupt(peer, request)
            case requests.Listen():
                await self.handoffs.listen(peer, request)
            case requests.Refuse():
                await self.handoffs.refuse(peer, request)
            case requests.Complete():
                await self.handoffs.complete(peer, request)
            case requests.Fail():
                await self.handoffs.fail(peer, request)
            case requests.Cancel():
                await self.handoffs.cancel(peer, request)
            case requests.Renew():
                await self.handoffs.renew(peer, request)
            case requests.Register():
                await self.directory.register(peer.agent, request)
            case requests.Inspect():
                return await self.operator.inspect(peer.agent, request.id)
            case requests.Decide():
                return await self.operator.decide(peer.agent, request)
            case requests.ListAgents():
                return events.Agents(agents=await self.directory.agents(request.capability))
            case _:
                return await self.board.handle(peer.agent, request)
        return None
