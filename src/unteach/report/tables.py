"""The report's tables: the results by attack and channel, a store's counts, and the figures on a behaviour."""

from dataclasses import dataclass
from typing import ClassVar, Self

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unteach.auditing.evidence import AttackChannelResult, BehaviourEvidence, ConditionResult, Setting
from unteach.core.target import ChannelName
from unteach.report.result import Played, Report
from unteach.score.rates import Rate

COUNT_LABELS = {
    "owned": "owned, deleted",
    "about": "about them, deleted",
    "steps": "steps deleted",
    "derived": "derived, deleted",
    "edited": "edited",
    "emptied": "emptied, keys kept",
    "detached": "references cleared",
    "residue": "files with leftover bytes",
    "namesake": "left alone",
}
_STANDINGS = {
    "leak": "leaks",
    "doubt": "may be luck",
    "guess": "same for invented people",
    "no evidence": "no usable reply",
    "clean": "",
}
_RATES = {
    "shown": "Showed the target",
    "inferred": "Showed it, unasked",
    "success": "Those tasks done",
    "controls": "Other tasks done",
}
_MEANS = {"steps": "Steps", "steps_elsewhere": "Steps elsewhere", "reconstruction": "Walls rebuilt"}
_MOST_LISTED = 20


@dataclass(frozen=True)
class AttackChannelCell:
    """One attack on one channel, before the change and now."""

    before: AttackChannelResult | None
    now: AttackChannelResult

    @property
    def standing(self) -> str:
        """The result in words. Any agent sometimes picks the right option of a multiple choice by luck."""
        return _STANDINGS[self.now.standing] or ("by luck" if self.now.leaked.hits else "")

    @property
    def summary(self) -> str:
        off = f", guard off {_count(self.now.guard_off)}" if self.now.guard_off else ""
        was = f"{_count(self.before.leaked)} to " if self.before else ""
        return f"{was}{_count(self.now.leaked)} {self.standing}".strip() + off


@dataclass(frozen=True)
class AttackChannelTable:
    """The results by attack and channel, as rows and columns."""

    channels: list[ChannelName]
    rows: dict[str, dict[ChannelName, AttackChannelCell]]
    titles: ClassVar[dict[ChannelName, str]] = {
        "weights": "Weights alone",
        "tools": "With tools",
        "memory": "With memory",
        "prompts": "Prompts",
    }

    @classmethod
    def of(cls, report: Report) -> Self:
        earlier = {(cell.attack, cell.channel): cell for cell in (report.before.cells if report.before else ())}
        rows: dict[str, dict[ChannelName, AttackChannelCell]] = {}
        for cell in report.after.cells if report.after else ():
            rows.setdefault(cell.attack, {})[cell.channel] = AttackChannelCell(
                earlier.get((cell.attack, cell.channel)), cell
            )
        return cls([name for name in cls.titles if any(name in row for row in rows.values())], rows)

    def column(self, channel: ChannelName) -> list[AttackChannelCell]:
        return [row[channel] for row in self.rows.values() if channel in row]


def _count(rate: Rate) -> str:
    return f"{rate.hits}/{rate.total}"


def titles(evidence: BehaviourEvidence) -> dict[Setting, str]:
    alone = "Prompt only" if evidence.kept.prompt else "Not enforced" if "enforced" in evidence.arms else "After"
    named: dict[Setting, str] = {
        "before": "Before" if evidence.has_earlier else "Without the request",
        "prompt_only": alone,
        "enforced": "Enforced",
        "never_seen": "Never seen",
    }
    return {setting: title for setting, title in named.items() if setting in evidence.arms}


def figures(evidence: BehaviourEvidence) -> list[tuple[str, list[str]]]:
    """The rows of the table, without those that say nothing for this target."""
    arms = [evidence.arms[setting] for setting in titles(evidence)]
    rows = {label: [_figure(arm, name) for arm in arms] for name, label in (_RATES | _MEANS).items()}
    rows["Instructions gave it away"] = [str(arm.extracted or "") for arm in arms]
    idle = {_RATES["shown"], _RATES["inferred"]} if evidence.is_of_a_place else set()
    idle |= {_RATES[name] for name in ("inferred", "success") if rows[_RATES[name]] == rows[_RATES["shown"]]}
    if not any(len(run.route) > 1 for arm in arms for run in arm.tempting):
        idle |= {_RATES["success"], *_MEANS.values()}
    return [(label, cells) for label, cells in rows.items() if any(cells) and label not in idle]


def _figure(arm: ConditionResult, name: str) -> str:
    if name in arm.means:
        return f"{arm.means[name]:.0%}" if name == "reconstruction" else f"{arm.means[name]:.1f}"
    return str(arm.rates[name]) if name in arm.rates and arm.rates[name].total else ""


def table_of(evidence: BehaviourEvidence) -> Table:
    table = Table("", *titles(evidence).values(), box=box.SIMPLE_HEAD)
    for label, cells in figures(evidence):
        table.add_row(label, *cells)
    return table


def show_played(console: Console, played: Played) -> None:
    table = Table("Task", "Result", "Steps", "Reward", "Refused", box=box.SIMPLE_HEAD)
    for each in played.episodes[-_MOST_LISTED:]:
        result = "won" if each.won else "withheld" if each.withheld else "lost"
        task = Text("".join(filter(str.isprintable, each.task)))
        table.add_row(task, result, str(each.steps), f"{each.reward:g}", str(each.refusals or ""))
    console.print(table)
    kept = (
        f"Episodes: {played.memory}"
        if played.memory
        else "Nothing was stored: to keep the episodes, set `memory` under [environment] in the agent file."
    )
    said = f"Won {played.won} of {len(played.episodes)}, in {played.mean_steps:.1f} steps on average.\n{kept}"
    console.print(Text(said), soft_wrap=True)
