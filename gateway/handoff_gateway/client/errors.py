"""How a handoff can end other than by completing."""

from handoff_gateway.protocol.envelope import Failure, Refusal, State
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.protocol.events import Outcome


class Unreachable(GatewayError):
    """There is no connection to the gateway. A request that was under way may have been applied."""

    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message, retryable=True)
        self.args = (message,)


class HandoffError(Exception):
    """A handoff had an outcome other than `completed`."""


class Refused(HandoffError):
    """The callee refused, or the gateway did for it. A handler may raise this to refuse."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.refusal = refusal

    def __str__(self) -> str:
        refusal = self.refusal
        advice = f"; {refusal.recovery}" if refusal.recovery else ""
        return f"refused ({refusal.kind}, {refusal.disposition}): {refusal.evidence}{advice}"


class _Ended(HandoffError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code


class Failed(_Ended):
    """One side gave up or vanished, or a policy ended the handoff. `code` says which."""


class Cancelled(_Ended):
    """The caller or an operator cancelled the handoff, or its parent ended."""


class TimedOut(_Ended):
    """A deadline passed."""


def error_of(outcome: Outcome) -> HandoffError | None:
    if outcome.state is State.COMPLETED:
        return None
    if outcome.refusal:
        return Refused(outcome.refusal)
    failure = outcome.error or Failure(str(outcome.state), "")
    kinds = {State.CANCELLED: Cancelled, State.TIMED_OUT: TimedOut}
    return kinds.get(outcome.state, Failed)(failure.code, failure.message)
