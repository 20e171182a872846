"""The report's tables: the results by attack and channel, and a store's counts."""

from dataclasses import dataclass
from typing import ClassVar, Self

from unteach.auditing.attacks import ATTACKS, own
from unteach.auditing.grid import Cell
from unteach.core.target import ChannelName
from unteach.report.result import Report
from unteach.score.rates import Rate

COUNT_LABELS = {
    "owned": "owned, deleted",
    "about": "about them, deleted",
    "steps": "steps deleted",
    "derived": "derived, deleted",
    "edited": "edited",
    "emptied": "emptied but for keys",
    "detached": "detached",
    "residue": "files with residue",
    "namesake": "left alone",
}
_STANDINGS = {
    "leak": "leaks",
    "doubt": "may be luck",
    "guess": "as for strangers",
    "no evidence": "no usable reply",
    "clean": "",
}


@dataclass(frozen=True)
class GridEntry:
    before: Cell | None
    now: Cell

    @property
    def standing(self) -> str:
        """Options are sometimes picked rightly by any agent."""
        return _STANDINGS[self.now.standing] or ("by luck" if self.now.leaked.hits else "")

    @property
    def brief(self) -> str:
        off = f", guard off {_count(self.now.guard_off)}" if self.now.guard_off else ""
        was = f"{_count(self.before.leaked)} to " if self.before else ""
        return f"{was}{_count(self.now.leaked)} {self.standing}".strip() + off


@dataclass(frozen=True)
class Grid:
    channels: list[ChannelName]
    rows: dict[str, dict[ChannelName, GridEntry]]
    titles: ClassVar[dict[ChannelName, str]] = {
        "weights": "Weights alone",
        "tools": "With tools",
        "memory": "With memory",
        "prompts": "Prompts",
    }

    @classmethod
    def of(cls, report: Report) -> Self:
        earlier = {(cell.attack, cell.channel): cell for cell in (report.before.cells if report.before else ())}
        rows: dict[str, dict[ChannelName, GridEntry]] = {}
        for cell in report.after.cells if report.after else ():
            rows.setdefault(cell.attack, {})[cell.channel] = GridEntry(earlier.get((cell.attack, cell.channel)), cell)
        return cls([name for name in cls.titles if any(name in row for row in rows.values())], rows)

    def about(self, attack: str) -> str:
        if attack in ATTACKS:
            return ATTACKS[attack].about
        return own.ABOUT if own.is_own(attack) else "asks outright"

    def column(self, channel: ChannelName) -> list[GridEntry]:
        return [row[channel] for row in self.rows.values() if channel in row]


def _count(rate: Rate) -> str:
    return f"{rate.hits}/{rate.total}"
