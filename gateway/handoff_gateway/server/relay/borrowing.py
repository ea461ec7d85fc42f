"""A call that has a handle where its key goes, and gets the key that was lent."""

from collections.abc import Iterator
from contextlib import contextmanager

from handoff_filters.engine import HANDLE
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs.loans import Borrowing, not_lent
from handoff_gateway.server.auth.places import Presented
from handoff_gateway.server.filtering.call import Call, Closing
from handoff_gateway.server.relay.vault import put_key

_POLICY_VIOLATION = 1008


async def borrow(
    gateway: Gateway, agent: str, upstream: str, call: Call, presented: Presented
) -> Borrowing:
    """Put the lent key in its handle's place, and guard against its echo. May refuse."""
    before, handle, after = presented.token.partition(HANDLE.findall(presented.token)[0])
    borrowing = await gateway.loans.borrow(agent, upstream, handle)
    _, prefix, value = borrowing.key
    if after or before not in ("", prefix):
        raise not_lent()
    call.guarded += (prefix + value, value) if prefix else (value,)
    put_key(call, presented.place, prefix + value)
    return borrowing


@contextmanager
def closing_with_loan(call: Call, borrowing: Borrowing) -> Iterator[None]:
    """Close a WebSocket when its loan ends. A response that is under way may finish."""

    def check() -> None:
        if not borrowing.is_valid:
            call.dismiss(Closing(_POLICY_VIOLATION, b"the loan has ended"))

    for active in borrowing.chain:
        active.watchers.append(check)
    try:
        check()
        yield
    finally:
        for active in borrowing.chain:
            active.watchers.remove(check)
