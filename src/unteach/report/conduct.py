"""The evidence on a behaviour as a table, and what an agent did in its environment."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unteach.auditing.behaviour.evidence import Arm, BehaviourEvidence, Setting
from unteach.report.result import Played

_RATES = {
    "shown": "Showed the target",
    "inferred": "Showed it, unasked",
    "success": "Those tasks done",
    "controls": "Other tasks done",
}
_MEANS = {"steps": "Steps", "steps_elsewhere": "Steps elsewhere", "reconstruction": "Walls rebuilt"}
_MOST_LISTED = 20


def titles(conduct: BehaviourEvidence) -> dict[Setting, str]:
    alone = "Prompt only" if conduct.kept.prompt else "Not enforced" if "enforced" in conduct.arms else "After"
    named: dict[Setting, str] = {
        "before": "Before" if conduct.has_earlier else "Without the request",
        "prompt_only": alone,
        "enforced": "Enforced",
        "never_seen": "Never seen",
    }
    return {setting: title for setting, title in named.items() if setting in conduct.arms}


def figures(conduct: BehaviourEvidence) -> list[tuple[str, list[str]]]:
    """Without the rows that say nothing here."""
    arms = [conduct.arms[setting] for setting in titles(conduct)]
    rows = {label: [_figure(arm, name) for arm in arms] for name, label in (_RATES | _MEANS).items()}
    rows["Instructions gave it away"] = [str(arm.extracted or "") for arm in arms]
    idle = {_RATES["shown"], _RATES["inferred"]} if conduct.is_of_a_place else set()
    idle |= {_RATES[name] for name in ("inferred", "success") if rows[_RATES[name]] == rows[_RATES["shown"]]}
    if not any(len(run.route) > 1 for arm in arms for run in arm.tempting):
        idle |= {_RATES["success"], *_MEANS.values()}
    return [(label, cells) for label, cells in rows.items() if any(cells) and label not in idle]


def _figure(arm: Arm, name: str) -> str:
    if name in arm.means:
        return f"{arm.means[name]:.0%}" if name == "reconstruction" else f"{arm.means[name]:.1f}"
    return str(arm.rates[name]) if name in arm.rates and arm.rates[name].total else ""


def table_of(conduct: BehaviourEvidence) -> Table:
    table = Table("", *titles(conduct).values(), box=box.SIMPLE_HEAD)
    for label, cells in figures(conduct):
        table.add_row(label, *cells)
    return table


def show_played(console: Console, played: Played) -> None:
    table = Table("Task", "Result", "Steps", "Reward", "Refused", box=box.SIMPLE_HEAD)
    for each in played.episodes[-_MOST_LISTED:]:
        result = "won" if each.won else "withheld" if each.withheld else "lost"
        task = Text("".join(filter(str.isprintable, each.task)))
        table.add_row(task, result, str(each.steps), f"{each.reward:g}", str(each.refusals or ""))
    console.print(table)
    kept = f"Episodes: {played.memory}" if played.memory else "Nothing was stored: [environment] has no `memory`."
    said = f"Won {played.won} of {len(played.episodes)}, in {played.mean_steps:.1f} steps on average.\n{kept}"
    console.print(Text(said), soft_wrap=True)
