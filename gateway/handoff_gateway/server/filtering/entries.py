"""Replies that were cut over, sealed to the blackboard just as a handoff's stream is."""

import secrets

from handoff_filters import Scanner
from handoff_filters.messages import Cut
from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.streams import sealing
from handoff_gateway.core.streams.log import encode_batch
from handoff_gateway.server.filtering.call import Cutovers
from handoff_gateway.server.filtering.findings import with_scanned_call
from handoff_gateway.store.contract import LogEntry


def on_board(gateway: Gateway, owner: str, origin: Origin) -> Cutovers:
    def new_pointer() -> str:
        # Unguessable, since a relay with no accounts shows the entry to whoever has the pointer.
        return f"output/{owner}/relay-{secrets.token_hex(16)}"

    async def store(scanner: Scanner, cut: Cut) -> None:
        sent = [(before, channel) for channel, (before, _) in cut.parts.items()]
        size = sum(len(part) for parts in cut.parts.values() for part in parts)

        async def write() -> None:
            ttl_s = gateway.config.retention.handoffs_s
            _, changes = await gateway.board.plan_write(
                cut.pointer, sealed.value, owner, ttl_s=ttl_s
            )
            await gateway.store.commit(changes)

        try:
            sealed = await gateway.background.scheduler.run(
                sealing.seal,
                scanner.fork(),
                [LogEntry(len(sent), encode_batch(sent))],
                {channel: rest for channel, (_, rest) in cut.parts.items()},
                cut.findings,
                {"ruleset": scanner.version, "scanned_chars": cut.scanned_chars},
                size=size,
            )
            if sightings := sealed.sightings("cutover", was_read=True):
                scanned = with_scanned_call(origin, scanner)
                await gateway.findings.recorder.record_all(scanned, sightings)
            await retry_on_conflict(write)
        except Exception as error:
            raise as_gateway_error(error) from None

    return Cutovers(new_pointer, store)
