"""The store's side of findings: a batch of sightings becomes records, summaries and alerts."""

import logging
from collections.abc import Callable, Iterable, Sequence

from handoff_gateway.config import Config
from handoff_gateway.core.findings.alerts import Alerts
from handoff_gateway.core.findings.listing import Filter, Listing
from handoff_gateway.core.findings.records import Credential, FindingRecord
from handoff_gateway.core.indexes import stamp
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.secret import Secret
from handoff_gateway.store.contract import Change, Put, Store

logger = logging.getLogger("handoff_gateway")

_SECRET_CHECK = "secret-check"  # A fingerprint under each of the latest secrets, the newest last.
_MAX_SECRETS = 2


class FindingRepository:
    """Holds the records, and a summary of each credential."""

    def __init__(
        self,
        store: Store,
        alerts: Alerts,
        secret: Secret,
        config: Callable[[], Config],
        clock: Callable[[], float],
    ) -> None:
        self.records = Listing(store, "findings", FindingRecord)
        self.credentials = Listing(store, "credentials", Credential)
        self._store = store
        self._alerts = alerts
        self._config = config
        self._clock = clock
        self._was_full = False
        self._own_check = secret.fingerprint(_SECRET_CHECK).encode()
        self._is_checked = False

    async def add(self, sightings: Sequence[FindingRecord]) -> None:
        """One commit, so that of all nodes exactly one finds a credential new, and alerts."""

        async def attempt() -> None:
            admitted = await self._admit(sightings)
            stored = await self.records.load(admitted)
            changes = await self._plan_credentials(admitted.values())
            for record_id, record in admitted.items():
                old = stored.get(record_id)
                changes += self.records.plan(record_id, old, record.after(old[1] if old else None))
            await self._store.commit(changes)

        await self._check_secret()
        await retry_on_conflict(attempt)
        self._alerts.wake()

    async def exposed_among(self, created_at: dict[str, float]) -> set[str]:
        """The handoffs in which a reader had a value. An id may have had an earlier owner."""
        indexes = {id_: self.records.index(Filter(exposed=True, handoff=id_)) for id_ in created_at}
        counts = await self._store.count(*indexes.values()) if indexes else []
        return {
            id_
            for (id_, index), count in zip(indexes.items(), counts, strict=True)
            if count and await self._store.members(index, after=stamp(created_at[id_] - 1), limit=1)
        }

    async def prune(self) -> None:
        older_than = max(0, self._clock() - self._config().retention.findings_s)
        await retry_on_conflict(self.records.prune, older_than)
        await retry_on_conflict(self.credentials.prune, older_than)
        await self._alerts.prune()

    async def has_other_secret(self) -> bool:
        """Whether findings were ever recorded under a secret that this node does not have."""
        return bool({*await self._secret_checks()} - {self._own_check})

    async def _secret_checks(self) -> list[bytes]:
        (record,) = await self._store.get(_SECRET_CHECK)
        return record.data.split() if record else []

    async def _check_secret(self) -> None:
        """Once: another secret would silently split each credential, and void the allowlist."""
        if not self._is_checked:
            own, earlier = self._own_check, await self._secret_checks()
            checks = [*(it for it in earlier if it != own), own][-_MAX_SECRETS:]
            await self._store.commit([Put(_SECRET_CHECK, b" ".join(checks))])
            self._is_checked = True
            if earlier and earlier[-1] != own:
                logger.warning(
                    "the store has findings from a node with another secret, whose fingerprints "
                    "will not match this one's; give every node the same HANDOFF_SECRET"
                )

    async def _admit(self, sightings: Sequence[FindingRecord]) -> dict[str, FindingRecord]:
        """A full store folds new records, and evicts none: a flood must not wash evidence away."""
        limit = self._config().retention.findings
        room = limit - await self.records.size()
        is_full = room < len(sightings)
        if is_full and not self._was_full:
            logger.warning("findings have reached `retention.findings`; new ones are only counted")
        self._was_full = is_full
        stored = await self.records.load(each.id for each in sightings) if is_full else {}
        admitted: dict[str, FindingRecord] = {}
        for sighting in sightings:
            # Exposures are the ones to rotate, so they have as much room again.
            fits = sighting.id in stored or room > (-limit if sighting.exposed else 0)
            record = sighting if fits else sighting.folded(keep_origin=False)
            room -= fits and sighting.id not in stored
            admitted[record.id] = record.after(admitted.get(record.id))
        return admitted

    async def _plan_credentials(self, records: Iterable[FindingRecord]) -> list[Change]:
        named = [(record.fingerprint, record) for record in records if record.fingerprint]
        stored = await self.credentials.load({fingerprint for fingerprint, _ in named})
        credentials = {fingerprint: credential for fingerprint, (_, credential) in stored.items()}
        room = await self._alerts.room()
        changes: list[Change] = []
        for fingerprint, record in named:
            credential = credentials.get(fingerprint) or Credential(
                fingerprint=fingerprint, time=record.time, first_time=record.first_time
            )
            credentials[fingerprint] = credential = credential.seen(record)
            changes += self._alerts.plan(record, credential.alerted, room)
        for fingerprint, credential in credentials.items():
            changes += self.credentials.plan(fingerprint, stored.get(fingerprint), credential)
        return changes
