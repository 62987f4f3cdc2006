"""One model's versions, and which of them is the champion: the latest that is accepted.

No store has to compare and set. A gate first appends its candidate, undecided, and the store's numbering puts
rivals in one order. It then judges every undecided version up to its own, oldest first, each by the rule that
came with it. Whoever does that work reaches the same verdicts, so a gate waits for no other, and finishes
what a dead one left.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow_sm_torch.job.errors import EngineUnreachableError, InvalidJobError, Problem, SmTorchError
from airflow_sm_torch.registry.store import ModelStore
from airflow_sm_torch.registry.version import ModelEntry, ModelVersion, digest

_ALWAYS_SEARCHED = 99
_CLOCK_SKEW = timedelta(hours=1)
# After so many numbers in a row that are deleted or not a gate's, a listing is the cheaper way on.
_MOST_MISSES = 20


class Rollback(NamedTuple):
    champion: ModelVersion
    withdrawn: list[ModelVersion]


class Registry:
    """Methods raise `EngineError` if the store gives no answer."""

    def __init__(self, address: str, store: ModelStore) -> None:
        self.address = address
        self._store = store

    def versions(self, limit: int | None = None) -> list[ModelVersion]:
        """Oldest first, refused ones too. With `limit`, the newest so many: each is a call to SageMaker."""
        listed = [each.version for each in itertools.islice(self._store.listing(), limit)]
        unlisted = self._unlisted(max(listed, default=0))
        found = [*filter(None, map(self._store.get, sorted(listed))), *unlisted]
        return found if limit is None else found[max(len(found) - limit, 0) :]

    def champion(
        self, *, as_of: datetime | None = None, not_of: tuple[str, str] | None = None
    ) -> ModelVersion | None:
        """The latest accepted version that is dated `as_of` or earlier, and not of that DAG and run."""
        newest = next((each.version for each in self._store.listing()), 0)
        newest += len(self._unlisted(newest))
        return self._latest_accepted(newest, self._recent(newest), as_of, not_of)

    def submit(
        self,
        entry: ModelEntry,
        *,
        since: datetime | None = None,
        image: Callable[[], str | None] = lambda: None,
    ) -> ModelVersion:
        """Register a candidate, unless it is there, and return it judged. Safe to repeat after any failure.

        No earlier try can have registered it before `since`. A refused model is registered anew only if its
        rule or metrics have changed, and the champion only if its inference code has. `image` is asked for
        the inference image, by a store that keeps one.
        """
        assert entry.rule is not None
        with self._store.exclusive():
            earlier = self._find(entry.key, since)
            known = self._standing_for(entry, earlier)
            return known or self._settle(self._store.append(entry, digest(entry.key, earlier), image))

    def submitted(self, entry: ModelEntry, *, since: datetime | None = None) -> ModelVersion | None:
        """What `submit` would return, or None if it would add a version. To ask before costly work."""
        self._store.check(entry)
        with self._store.exclusive():
            return self._standing_for(entry, self._find(entry.key, since))

    def roll_back(self, to: int | None = None) -> Rollback:
        """Make `to` the champion, by default the accepted version before the present one."""
        # Before the lock, which would make a folder for a mistyped name.
        if next(self._store.listing(), None) is None:
            raise InvalidJobError(Problem("model", self.address, "It has no versions. Check the address."))
        with self._store.exclusive():
            champion = self.champion()
            target = self._predecessor(champion) if to is None else self._restorable(to)
            later = []
            while champion and champion.version > target.version:
                later.append(champion)
                champion = self._before(champion)
            if not target.accepted:
                self._store.set_approval(target, "Approved", "Restored by a rollback.")
            # Oldest first: only the last write changes the champion, so none in between ever is it.
            for version in reversed(later):
                self._store.set_approval(version, "Rejected", f"Rolled back to version {target.version}.")
            return Rollback(self._read(target.version), later)

    def _predecessor(self, champion: ModelVersion | None) -> ModelVersion:
        if champion is None:
            raise SmTorchError(f"{self.address} has no champion to roll back.")
        if before := self._before(champion):
            return before
        raise SmTorchError(f"Version {champion.version} of {self.address} has no accepted version before it.")

    def _restorable(self, number: int) -> ModelVersion:
        version = self._store.get(number) if number > 0 else None
        if version is None:
            fix = f"There is no such version. See: sm-torch rollback {self.address} --list"
        elif version.standing in ("refused", "pending"):
            fix = " ".join(["That version never passed the gate.", *version.reasons, "Choose one that did."])
        else:
            return version
        raise InvalidJobError(Problem("to", number, fix))

    def _find(self, key: str | None, since: datetime | None) -> int | None:
        for seen, listed in enumerate(self._store.listing()):
            # A listing may still show a version that has been deleted.
            if listed.key == key and self._store.get(listed.version):
                return listed.version
            if since and seen >= _ALWAYS_SEARCHED and listed.registered < since - _CLOCK_SKEW:
                break
        return None

    def _standing_for(self, entry: ModelEntry, earlier: int | None) -> ModelVersion | None:
        """The candidate's earlier version, judged, unless the entry is to be judged anew."""
        if not earlier:
            return None
        known = self._settle(earlier)
        has_new_code = known.serving_digest != entry.serving_digest
        if known.standing == "refused":
            return known if (known.rule, known.metrics) == (entry.rule, entry.metrics) else None
        # A Clear of an old run must not bring back a model that was replaced or rolled back.
        champion = self.champion() if has_new_code else None
        return None if champion and champion.version == known.version else known

    def _settle(self, number: int) -> ModelVersion:
        own = self._read(number)
        if not own.awaits_verdict:
            return own
        recent = self._recent(number - 1)
        undecided = [version.version for version in (own, *recent) if version.awaits_verdict]
        first = min(undecided)
        champion = self._latest_accepted(first - 1, [each for each in recent if each.version < first])
        for version in (*reversed(recent), own):
            if version.awaits_verdict:
                self._store.write_verdict(version.judged_against(champion))
                # Another gate's verdict may have come first, and a rollback after it.
                version = self._read(version.version)
                if version.awaits_verdict:
                    raise EngineUnreachableError(f"The verdict on version {version.version} is not visible.")
            if version.accepted and version.version >= first:
                champion = version
        return version

    def _recent(self, newest: int) -> list[ModelVersion]:
        """The versions from `newest` down to the first with a verdict. None before that awaits one."""
        found, misses = [], 0
        numbers: Iterator[int] = iter(range(newest, 0, -1))
        while (number := next(numbers, None)) is not None:
            version = self._store.get(number)
            if version:
                found.append(version)
                if version.verdict:
                    break
            misses = 0 if version and version.rule else misses + 1
            if misses == _MOST_MISSES:
                numbers = self._gated_before(number)
        return found

    def _gated_before(self, number: int) -> Iterator[int]:
        return (each.version for each in self._store.listing() if each.key and each.version < number)

    def _before(self, version: ModelVersion) -> ModelVersion | None:
        return self._latest_accepted(version.version - 1, self._recent(version.version - 1))

    def _latest_accepted(
        self,
        newest: int,
        recent: list[ModelVersion],
        as_of: datetime | None = None,
        not_of: tuple[str, str] | None = None,
    ) -> ModelVersion | None:
        """Uses both sources: verdicts show promotions not listed yet, and the listing shows manual ones."""

        def fits(version: ModelVersion) -> bool:
            in_time = as_of is None or version.dated <= as_of
            return version.accepted and in_time and (version.dag_id, version.run_id) != not_of

        known = next(filter(fits, itertools.chain(recent, self._former_champions(recent))), None)
        for listed in self._store.listing(accepted_only=True):
            if known and listed.version <= known.version:
                break
            if listed.version <= newest and (as_of is None or listed.dated <= as_of):
                version = self._store.get(listed.version)
                if version and fits(version):
                    return version
        return known

    def _former_champions(self, recent: list[ModelVersion]) -> Iterator[ModelVersion]:
        """Back from the last verdict, as far as the first that is still accepted."""
        version = recent[-1] if recent else None
        while version and version.verdict and version.verdict.rival:
            version = self._store.get(version.verdict.rival.version)
            if version and version.accepted:
                yield version
                return

    def _unlisted(self, newest_listed: int) -> list[ModelVersion]:
        found: list[ModelVersion] = []
        while version := self._store.get(newest_listed + len(found) + 1):
            found.append(version)
        return found

    def _read(self, number: int) -> ModelVersion:
        if version := self._store.get(number):
            return version
        raise EngineUnreachableError(f"Version {number} of {self.address} is deleted, or is not visible yet.")
