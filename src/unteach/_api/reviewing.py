"""Settling what an erasure left open."""

from collections.abc import Callable, Sequence

from unteach.agent.description import Agent
from unteach.agent.file import find_agent
from unteach.channels.protocol import Plan, ReviewItem
from unteach.core.work import find_home
from unteach.models.protocol import Model
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike
from unteach.report.result import Report


class Review:
    """The open items of the ledger in a home folder: by default `$UNTEACH_HOME`, else `./.unteach`."""

    def __init__(self, home: PathLike | None = None) -> None:
        self.home = find_home(home)

    def items(
        self, *, reveal: bool = False, judge: Model | None = None, confirm: Callable[[Plan], bool] | None = None
    ) -> list[ReviewItem]:
        """A `judge` puts those most likely to be about the subject first. One on a server needs `confirm`."""
        from unteach.jobs.review import list_items

        return list_items(self.home, reveal=reveal, judge=judge, confirm=confirm)

    def erase(
        self,
        ids: str | Sequence[str],
        agent: Agent | PathLike | None = None,
        *,
        dry_run: bool = False,
        confirm: Callable[[Plan], bool] | None = None,
        reveal: bool = False,
        allow_most: bool | Callable[[Plan], bool] = False,
    ) -> Report:
        """`agent` is needed only for a store that has a password, or that was given as an object."""
        from unteach.jobs.review import erase_items

        asking, given = AuditOptions(self.home, reveal=reveal, confirm=confirm), find_agent(agent) if agent else None
        return erase_items(_listed(ids), given, asking, ForgetOptions(dry_run=dry_run, allow_most=allow_most))

    def keep(self, ids: str | Sequence[str], *, why: str) -> Report:
        """Records that the items may stay as they are."""
        from unteach.jobs.review import keep_items

        return keep_items(self.home, _listed(ids), why)


def _listed(ids: str | Sequence[str]) -> list[str]:
    return [ids] if isinstance(ids, str) else list(ids)
