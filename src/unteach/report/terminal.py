"""Short views for a terminal. Users' text is printed as text, never as markup or control codes."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unteach.channels.protocol import Plan, Scan
from unteach.report.result import Report, Taught
from unteach.score.measures import MEASURES

_TONES = {"forgotten": "green", "leaks": "red", "damaged": "red", "inconclusive": "yellow"}


def say(console: Console, text: str, style: str = "") -> None:
    safe = "".join(character if character.isprintable() or character == "\n" else " " for character in text)
    console.print(Text(safe, style=style), soft_wrap=True)


def show_plan(console: Console, plan: Plan) -> None:
    say(console, "Plan", "bold")
    _lines(console, (f"{number}. {step}" for number, step in enumerate(plan.steps, 1)))
    _lines(console, (f"! {warning}" for warning in plan.warnings), "yellow")


def show_report(console: Console, report: Report) -> None:
    if report.verdict is None:
        show_plan(console, report.plan)
        say(console, "Dry run: nothing was changed.")
        return
    say(
        console,
        f"\nVerdict: {report.verdict} ({', '.join(report.tools)}; access: {report.access})",
        f"bold {_TONES[report.verdict]}",
    )
    _lines(console, report.reasons)
    runs = {label: run for label, run in (("Before", report.before), ("After", report.after)) if run}
    table = Table("", *runs, box=box.SIMPLE_HEAD)
    for name, measure in MEASURES.items():
        table.add_row(measure.label, *(str(run.rates[name]) for run in runs.values()))
    console.print(table)
    _lines(console, (f"- {note}" for note in report.notes))
    _lines(console, (f"- Not checked: {part}" for part in report.not_checked), "dim")
    if report.out:
        say(console, f"Model:  {report.out}\nAgent:  {report.agent_file}")
    say(console, f"Report: {report.report}")


def show_taught(console: Console, taught: Taught) -> None:
    losses = [taught.history.checks[step].distance for step in (0, taught.history.best_step)]
    say(console, f"Taught {taught.examples} examples. Validation loss: {losses[0]:.3f} to {losses[1]:.3f}.", "bold")
    _lines(console, (f"- {note}" for note in taught.notes))
    say(console, f"Model:  {taught.out}\nAgent:  {taught.agent_file}")


def show_scan(console: Console, scan: Scan) -> None:
    say(console, f"Findings: {len(scan.findings)}", "bold")
    _lines(console, (f"{finding.channel}: {finding.where} {finding.detail}" for finding in scan.findings))
    _lines(console, (f"! {part}" for part in (*scan.unchecked, *scan.notes)), "yellow")


def _lines(console: Console, lines: Iterable[str], style: str = "") -> None:
    for line in lines:
        say(console, f"  {line}", style)
