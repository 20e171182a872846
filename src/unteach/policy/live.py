"""The policy of a ledger, kept up to date."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from unteach.core.api_map import ApiMap
from unteach.core.progress import LOGGER
from unteach.ledger.chain import LedgerVersion
from unteach.ledger.requests import Request, read_in_force
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.renaming import CallTranslator
from unteach.policy.rules import GuardPolicy

_QUERY_EVERY_SECONDS = 0.5
_COUNTERS = (
    *("messages", "changed", "subject_requests", "retired_calls", "forbidden_calls", "old_calls", "unfit_calls"),
    *("errors", "warnings", "active"),
)


class LivePolicy:
    """Reloads the `GuardPolicy` when the ledger changes, and keeps the guard's counters and warnings."""

    def __init__(self, home: Path | None, *, passes_unreadable: bool = False, api_map: ApiMap | None = None) -> None:
        """With no home there are no requests, and only the map is in force."""
        self._home, self._passes_unreadable = home, passes_unreadable
        self.renaming = CallTranslator(api_map, self.warn_once) if api_map else None
        self._lock, self._queried = threading.Lock(), 0.0
        self._version: LedgerVersion | None = None
        self._requests: list[Request] = []
        self._policy = GuardPolicy([])
        self._warned: set[str] = set()
        self.counts: Counter[str] = Counter()
        """What the guard did. Counts only, so that they may be shown and logged."""
        self.call_history = CallSequenceTracker(expires=True)
        """Shared by all calls whose conversation is not known."""
        self.now()

    def now(self) -> GuardPolicy:
        """The current policy, reloaded first if it is stale. Raises for as long as the ledger cannot be read."""
        with self._lock:
            if self._home and self._is_stale():
                self._version = None
                requests, version = read_in_force(self._home)
                if _states(requests) != _states(self._requests):
                    self._policy = GuardPolicy(
                        requests, passes_unreadable=self._passes_unreadable, renaming=self.renaming
                    )
                    LOGGER.info("Requests in force: %d", len(requests))
                    for request in self._policy.unfiltered:
                        self.warn_once(
                            f"The guard has no rule for a {request.kind}, so it does not filter the target of "
                            f"request {request.id}. Run `unteach audit` to check that it has not come back."
                        )
                self._requests, self._version = requests, version
            return self._policy

    def counters(self) -> dict[str, int]:
        return {name: self.counts[name] for name in _COUNTERS}

    def old_names(self) -> dict[str, dict[str, int]]:
        return self.renaming.uses() if self.renaming else {}

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.counts["warnings"] += 1
            LOGGER.warning("Warning: %s", message)

    def _is_stale(self) -> bool:
        if self._version is None or self._version.files_changed():
            return True
        if time.monotonic() - self._queried < _QUERY_EVERY_SECONDS:
            return False
        self._queried = time.monotonic()
        return self._version.chain_grew()


def _states(requests: Sequence[Request]) -> list[object]:
    return [(each.id, each.kept, each.identity) for each in requests]
