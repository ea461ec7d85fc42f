"""Whatever happens in whatever order, a handoff gets exactly one outcome."""

from contextlib import suppress

import msgspec
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from handoff_gateway.config.routes import Step
from handoff_gateway.core import indexes
from handoff_gateway.core.direction import REPLY
from handoff_gateway.core.handoffs import lifecycle, listings
from handoff_gateway.core.handoffs.lifecycle import MOVES, Move
from handoff_gateway.core.handoffs.record import Handoff, Plan
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol.envelope import Envelope, Refusal, State
from handoff_gateway.protocol.errors import GatewayError

CALLER = Peer(agent="caller", connection="c", node="n")
CALLEES = [Peer(agent=agent, connection=line, node="n") for agent in "ab" for line in "12"]
STEPS = [Step(do="retry"), Step(do="reroute", to="b"), Step(do="escalate"), Step(do="record")]
DEADLINE = 1000.0

peers = st.sampled_from(CALLEES)
numbers = st.none() | st.integers(1, 3)
timeouts = st.none() | st.just(20.0)


def opened(mode="stream", plan=None):
    handoff = Handoff(
        envelope=Envelope(id="h1", to="a", summary="", mode=mode),
        caller=CALLER,
        fingerprint="",
        on_risk="review",
        created_at=1,
        deadline=DEADLINE,
        plan=plan or Plan(),
        route="a",
    )
    return lifecycle.begin(handoff, "a", 1)


@pytest.mark.parametrize("state", [state for state in State if state not in MOVES])
@pytest.mark.parametrize("move", Move)
def test_no_move_leads_out_of_a_final_state(state, move):
    with pytest.raises(GatewayError, match="wrong_state"):
        lifecycle.finish(msgspec.structs.replace(opened(), state=state), move, 2)


class Lifecycle(RuleBasedStateMachine):
    @initialize(
        mode=st.sampled_from(["stream", "pull"]),
        plan=st.builds(
            Plan,
            fallback=st.lists(st.sampled_from(STEPS), max_size=5).map(tuple),
            covers_failure=st.booleans(),
            accept_timeout_s=timeouts,
            complete_timeout_s=timeouts,
        ),
    )
    def open(self, mode, plan):
        self.handoff, self.now = opened(mode, plan), 1.0
        self.outcomes, self.attempts_at_reply = [], None

    def apply(self, change):
        self.now += 0.01
        with suppress(GatewayError):
            stored = msgspec.json.encode(change(self.handoff))
            self.handoff = msgspec.json.decode(stored, type=Handoff)
        if self.handoff.verdict and self.handoff.verdict not in self.outcomes:
            self.outcomes.append(self.handoff.verdict)

    def as_owner(self, change, accepted=True):
        def checked(handoff):
            owner = handoff.attempts[-1].owner or CALLEES[0]
            if accepted:
                lifecycle.accepted_attempt(handoff, owner, None)
            else:
                lifecycle.attempt_of(handoff, owner, None, take_over=False)
            return change(handoff)

        self.apply(checked)

    @rule(peer=peers, then_accept=st.booleans())
    def take(self, peer, then_accept):
        if index := listings.offered_in(self.handoff):
            lease_s = 10 if index.startswith("queue") else None
            if lease_s or index == indexes.inbox(peer.agent):
                self.apply(lambda h: lifecycle.take(h, peer, lease_s, self.now))
                if then_accept:
                    self.accept(peer, None)

    @rule(peer=peers, number=numbers)
    def accept(self, peer, number):
        self.apply(lambda h: lifecycle.accept(h, peer, number, self.now))

    @rule(peer=peers, number=numbers)
    def complete_from_anywhere(self, peer, number):
        before = self.handoff

        def complete(handoff):
            lifecycle.accepted_attempt(handoff, peer, number)
            return lifecycle.complete(handoff, self.now, self.now)

        self.apply(complete)
        if self.handoff != before:
            assert before.attempt.owner == peer
            assert number in (None, before.attempt.number)

    @rule(in_review=st.booleans())
    def reply(self, in_review):
        def seal(handoff):
            held = lifecycle.hold_for_review(handoff, REPLY) if in_review else handoff
            return lifecycle.seal(held, REPLY, length=0, version=1, size=0)

        self.as_owner(seal)
        if self.handoff.reply:
            self.attempts_at_reply = self.attempts_at_reply or len(self.handoff.attempts)

    @rule(disposition=st.sampled_from(["retryable", "escalation", "fatal"]))
    def refuse(self, disposition):
        refusal = Refusal("scope", disposition=disposition)
        self.as_owner(lambda h: lifecycle.refuse(h, refusal, self.now), accepted=False)

    @rule()
    def fail(self):
        self.as_owner(lambda h: lifecycle.give_up(h, "failed", "", self.now), accepted=False)

    @rule(peer=st.sampled_from([CALLER, *CALLEES]), returns=st.booleans())
    def disconnect(self, peer, returns):
        self.apply(lambda h: lifecycle.leave(h, {peer}, 5, self.now))
        if returns:
            self.apply(lambda h: lifecycle.stay(h, peer))

    @rule(action=st.sampled_from(["release", "retry", "deny", "cancel"]))
    def decide(self, action):
        self.apply(
            {
                "release": lambda h: lifecycle.release(h, self.now),
                "retry": lambda h: lifecycle.retry(h, "b", self.now),
                "deny": lambda h: lifecycle.deny(h, self.now),
                "cancel": lambda h: lifecycle.finish(h, Move.CANCEL, self.now),
            }[action]
        )

    @rule()
    def wait_until_due(self):
        if (due := lifecycle.due(self.handoff)) is None:
            return
        before, self.now = self.handoff, max(self.now, due)
        self.apply(lambda h: lifecycle.expire(h, self.now))
        if not self.handoff.verdict and (self.handoff.retry_at or DEADLINE) <= self.now:
            self.apply(lambda h: lifecycle.begin(h, h.route, self.now))
        assert self.handoff != before, "something was due, and nothing happened"

    @invariant()
    def is_consistent(self):
        handoff = self.handoff
        assert len(self.outcomes) <= 1
        assert bool(handoff.verdict) == (handoff.state not in MOVES) == bool(self.outcomes)
        assert bool(handoff.verdict) == (lifecycle.due(handoff) is None)
        assert all(attempt.ending for attempt in handoff.attempts[:-1])
        assert not (handoff.verdict and handoff.attempt)
        assert self.attempts_at_reply in (None, len(handoff.attempts))

    def teardown(self):
        if hasattr(self, "handoff"):
            for _ in range(50):
                self.wait_until_due()
            assert len(self.outcomes) == 1


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(
    max_examples=400, stateful_step_count=25, derandomize=True, database=None, deadline=None
)
