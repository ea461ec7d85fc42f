"""Who may use a lent key, and at which upstream.

A *loan* is an encrypted value in the record of the handoff whose request held it, under its handle.
The callee may use it, and so may the callee of a sub-task, if each handoff on the way down names
the upstream in `lend` and is still held by the agent that handed it on.
"""

from dataclasses import dataclass
from typing import NamedTuple

from handoff_gateway.config import Config
from handoff_gateway.core import indexes
from handoff_gateway.core.handoffs.record import Handoff, Sublease
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository
from handoff_gateway.core.lender import Lender, LentKey, decrypt
from handoff_gateway.core.secret import Secret
from handoff_gateway.protocol.errors import Code, GatewayError


class Borrowing(NamedTuple):
    """An agent's use of a loan, through handoffs from the lender's down to its own."""

    agent: str
    key: LentKey
    chain: list[ActiveHandoff]

    @property
    def is_valid(self) -> bool:
        return _reaches([each.handoff for each in self.chain], self.agent)


@dataclass(eq=False)
class Loans:
    """Checks `lend`, makes lenders, and finds the key behind a handle."""

    _config: Config
    _repository: HandoffRepository
    _secret: Secret

    def rules_for(self, upstreams: list[str]) -> tuple[str, ...]:
        known = [it for name in upstreams if (it := self._config.upstreams.get(name))]
        return tuple(sorted({rule for upstream in known for rule in upstream.borrow}))

    def new_lender(self, handoff_id: str, rules: tuple[str, ...]) -> Lender | None:
        return Lender(self._secret, handoff_id, rules) if rules else None

    def lender_of(self, handoff: Handoff) -> Lender | None:
        if not handoff.lendable:
            return None
        return Lender(self._secret, handoff.id, handoff.lendable, handoff.loans)

    def check(self, lend: list[str], sender: str, parent: Handoff | None) -> tuple[Sublease, ...]:
        """Refuse a `lend` that cannot be had. Gives the handoffs whose loans it passes on."""
        for name in lend:
            if not self.rules_for([name]):
                message = f"`lend`: the config has no upstream {name} with a `borrow` list"
                raise GatewayError(Code.BAD_REQUEST, message)
            if parent and name not in parent.envelope.lend:
                raise GatewayError(Code.GRANT_DENIED, f"the parent handoff was not lent {name}")
        if not lend or not parent:
            return ()
        return *parent.subleases, Sublease(
            parent.id, parent.created_at, sender, len(parent.attempts)
        )

    async def borrow(self, agent: str, upstream: str, handle: str) -> Borrowing:
        """Raises `forbidden` with one message, so that nobody learns which handles exist."""
        async for lender in self._repository.each(indexes.loan(handle)):
            chain = await self._chain(lender, agent, upstream)
            if chain and (loan := lender.handoff.loans.get(handle)):
                key = decrypt(self._secret, lender.handoff.id, handle, loan)
                if key.rule in self.rules_for([upstream]):
                    return Borrowing(agent, key, chain)
        raise not_lent()

    async def _chain(self, lender: ActiveHandoff, agent: str, upstream: str) -> list[ActiveHandoff]:
        lender_id = lender.handoff.id
        if upstream in lender.handoff.envelope.lend and _reaches([lender.handoff], agent):
            return [lender]
        async for subtask in self._repository.each(indexes.borrowers(lender_id, agent)):
            ids = [each.handoff for each in subtask.handoff.subleases]
            found = [await self._repository.find_current(it) for it in ids[ids.index(lender_id) :]]
            chain = [*filter(None, found), subtask]
            # A sub-task's `lend` is within its parent's, so the last one speaks for all.
            is_named = all(found) and upstream in subtask.handoff.envelope.lend
            if is_named and _reaches([each.handoff for each in chain], agent):
                return chain
        return []


def not_lent() -> GatewayError:
    return GatewayError(
        Code.FORBIDDEN,
        "this handle is not lent to you for this upstream: a loan is for the callee that has"
        " accepted the handoff, for the upstreams in its `lend`, and until its outcome",
    )


def _reaches(chain: list[Handoff], agent: str) -> bool:
    *ancestors, own = chain
    subleases = own.subleases[len(own.subleases) - len(ancestors) :]
    return own.borrower == agent and all(
        not parent.verdict
        and parent.created_at == sublease.created_at
        and (
            sublease.agent == parent.sender
            or (sublease.agent, sublease.attempt) == (parent.borrower, len(parent.attempts))
        )
        for parent, sublease in zip(ancestors, subleases, strict=True)
    )
