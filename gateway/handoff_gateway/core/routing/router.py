"""Choosing who gets an attempt, and what a route or queue prescribes."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, get_args

import msgspec

from handoff_gateway.config import Config
from handoff_gateway.config.routes import Model, Queue, RiskChoice, Route, Step
from handoff_gateway.core import indexes
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff, Plan
from handoff_gateway.core.handoffs.repository import Proposal
from handoff_gateway.core.routing import contracts
from handoff_gateway.core.routing.bids import Bids
from handoff_gateway.core.routing.contracts import Schemas
from handoff_gateway.core.routing.directory import Directory
from handoff_gateway.core.tokens import Tokens
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol.envelope import AgentInfo, Envelope, OnRisk, Refusal
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Store

# Given the redacted envelope and the candidates, a model's answer, which may be anything.
AskModel: TypeAlias = Callable[[Model, dict[str, Any], Sequence[AgentInfo]], Awaitable[str]]

logger = logging.getLogger("handoff_gateway")

_DEFAULT_FALLBACK = [Step(do="retry", times=2)]
_MAX_BACKOFF_S = 3600
_SEVERITY: tuple[OnRisk, ...] = get_args(OnRisk)


@dataclass(eq=False)
class Routing:
    """Applies the configured routes and queues to a handoff."""

    _config: Config
    _store: Store
    _value_scanner: ValueScanner
    _schemas: Schemas
    _directory: Directory
    _tokens: Tokens
    _bids: Bids
    _clock: Callable[[], float]
    _ask_model: AskModel | None

    def queue(self, name: str) -> Queue:
        return self._config.queues.get(name) or Queue()

    async def check_destination(self, to: str, pulled: bool) -> None:
        await self.check_exists(self._value_scanner.check("`to`", to), pulled)

    async def check_exists(self, to: str, pulled: bool) -> None:
        """For a `to` that is known to be a clean name."""
        # An open gateway has no list of agents, and a queue exists once it is named.
        if pulled or self._config.server.open or to in self._config.routes:
            return
        if not await self._tokens.exists(to):
            raise GatewayError(Code.UNKNOWN_ROUTE, f"no agent or route is named {to}")

    async def is_agent_or_route(self, name: str) -> bool:
        if name in self._config.routes or await self._tokens.exists(name):
            return True
        return any(agent.name == name for agent in await self._directory.agents())

    def is_configured_queue(self, name: str) -> bool:
        return name in self._config.queues

    def on_risk(self, envelope: Envelope) -> OnRisk:
        choice = self._risk_choice(envelope, envelope.to)
        floor = choice.risk_floor or self._config.risk.risk_floor
        if envelope.on_risk is None:
            return max(choice.on_risk or self._config.risk.on_risk, floor, key=_SEVERITY.index)
        if _SEVERITY.index(envelope.on_risk) < _SEVERITY.index(floor):
            raise GatewayError(Code.BELOW_RISK_FLOOR, f"`on_risk` must be {floor} or stricter here")
        return envelope.on_risk

    def _risk_choice(self, envelope: Envelope, name: str) -> RiskChoice:
        sections = self._config.queues if envelope.mode == "pull" else self._config.routes
        return sections.get(name) or RiskChoice()

    def _floor_breach(self, handoff: Handoff, target: str) -> Refusal | None:
        """The action was fixed at `open`, and the way here may have been a milder route."""
        for name in (handoff.route, target):
            floor = self._risk_choice(handoff.envelope, name).risk_floor
            if floor and _SEVERITY.index(handoff.on_risk) < _SEVERITY.index(floor):
                evidence = f"{name} takes only handoffs whose `on_risk` is {floor} or stricter"
                return Refusal("policy", evidence, f"set `on_risk` to {floor}", "retryable")
        return None

    def plan(self, envelope: Envelope) -> Plan:
        watchers = tuple(self._config.watchers)
        if envelope.mode == "pull":
            retries = self.queue(envelope.to).max_deliveries - 1
            fallback = (*[Step(do="retry")] * retries, Step(do="escalate"))
            return Plan(fallback=fallback, watchers=watchers)
        route = self._config.routes.get(envelope.to) or Route()
        return Plan(
            fallback=_one_by_one(_DEFAULT_FALLBACK if route.fallback is None else route.fallback),
            covers_failure=route.fallback is not None,
            accept_timeout_s=route.accept_timeout_s,
            complete_timeout_s=route.complete_timeout_s,
            watchers=(*watchers, *route.watchers),
        )

    async def choose(self, handoff: Handoff) -> str | None:
        """The agent or queue for the next attempt. This may take as long as a model or the bids."""
        route = self._config.routes.get(handoff.route)
        if route is None or handoff.envelope.mode == "pull":
            return handoff.route
        match route.by:
            case "static":
                return route.to or handoff.route
            case "conditional":
                fields = _fields(handoff)
                chosen = next((rule.to for rule in route.rules if _holds(rule.when, fields)), None)
            case "capability":
                chosen = _least_loaded(await self._candidates(route, handoff))
            case "model":
                chosen = await self._by_model(route, handoff)
            case "bids":
                bidders = [each.name for each in await self._candidates(route, handoff)]
                chosen = await self._bids.collect(handoff, bidders, route.bid_deadline_s)
        return chosen or route.default

    async def dispatch(self, handoff: Handoff, target: str | None) -> Proposal:
        """Begin an attempt for `target`. Its contract may end the attempt there and then."""
        now = self._clock()
        pulled = handoff.envelope.mode == "pull"
        contract = await self._directory.contract(target) if target and not pulled else None
        max_chars = contract.max_chars if contract else None
        begun = lifecycle.begin(handoff, target or handoff.route, now, max_chars)
        if begun.verdict:
            return Proposal(begun)
        if target is None:
            return Proposal(lifecycle.give_up(begun, "no_candidate", "the route found nobody", now))
        if refusal := self._floor_breach(handoff, target):
            return Proposal(lifecycle.refuse(begun, refusal, now))
        if contract is None:
            return Proposal(begun)
        (load,) = await self._store.count(indexes.load(target))
        if refusal := await contracts.breach(self._schemas, contract, begun, load):
            return Proposal(lifecycle.refuse(begun, refusal, now))
        limits = {indexes.load(target): contract.concurrency} if contract.concurrency else {}
        return Proposal(begun, limits=limits)

    async def _candidates(self, route: Route, handoff: Handoff) -> list[AgentInfo]:
        """Those that have not had an attempt yet, or else all of them."""
        directory = self._directory
        if route.candidates:
            everyone = await directory.describe(route.candidates)
        else:
            everyone = await directory.agents(route.capability)
        tried = {attempt.target for attempt in handoff.attempts}
        return [agent for agent in everyone if agent.name not in tried] or everyone

    async def _by_model(self, route: Route, handoff: Handoff) -> str | None:
        assert route.model is not None and self._ask_model is not None
        candidates = await self._candidates(route, handoff)
        try:
            async with asyncio.timeout(route.model.timeout_s):
                answer = await self._ask_model(route.model, _fields(handoff), candidates)
        except Exception as error:
            problem = type(error).__name__
        else:
            name = answer.strip(" \n\"'`.*")
            if any(name == candidate.name for candidate in candidates):
                return name
            problem = "its answer is not a candidate"
        logger.warning("route %s takes its default: the model failed (%s)", handoff.route, problem)
        return None


def _one_by_one(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(
        Step(do=step.do, to=step.to, backoff_s=min(step.backoff_s * 2**turn, _MAX_BACKOFF_S))
        for step in steps
        for turn in range(step.times)
    )


def _least_loaded(candidates: Sequence[AgentInfo]) -> str | None:
    best = min(
        candidates, key=lambda each: (not each.online, each.load, random.random()), default=None
    )
    return best.name if best else None


def _fields(handoff: Handoff) -> dict[str, Any]:
    return {"from": handoff.sender, **msgspec.structs.asdict(handoff.envelope)}


def _holds(conditions: dict[str, Any], fields: Any) -> bool:
    """Whether each dotted path has its wanted value. A table is a further set of conditions."""
    for path, wanted in conditions.items():
        value = fields
        for part in path.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if not _matches(wanted, value):
            return False
    return True


def _matches(wanted: Any, value: Any) -> bool:
    if isinstance(wanted, dict):
        return _holds(wanted, value)
    if isinstance(wanted, list):
        return any(_matches(each, value) for each in wanted)
    if isinstance(value, list):
        return any(_matches(wanted, each) for each in value)
    if isinstance(wanted, str):
        return isinstance(value, str) and fnmatchcase(value, wanted)
    return bool(wanted == value)
