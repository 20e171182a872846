"""What a guard keeps in force: a ledger, an API map, or both."""

import os
from pathlib import Path

from unteach.core import progress
from unteach.core.paths import expanded
from unteach.core.work import find_home
from unteach.data.api_files import read_map
from unteach.ledger.chain import has_ledger
from unteach.policy.live import LivePolicy


def open_policy(home: str | Path | None, map_file: str | Path | None, *, passes_unreadable: bool = False) -> LivePolicy:
    """A map may be used without a ledger, but if a home was named, a missing ledger is an error."""
    folder, api_map = find_home(home), read_map(expanded(map_file)) if map_file else None
    is_alone = api_map and not (home or os.environ.get("UNTEACH_HOME") or has_ledger(folder))
    if is_alone:
        progress.stage(
            "No ledger of requests to forget was found, so the guard only translates calls by the API map. To "
            "enforce a ledger too, give its folder with --home."
        )
    return LivePolicy(None if is_alone else folder, passes_unreadable=passes_unreadable, api_map=api_map)
