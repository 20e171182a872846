"""Showing a plan and asking about it, and ending with a report."""

import sys
from typing import TYPE_CHECKING

import typer

from unteach.cli.output import EXIT_CODES, Output
from unteach.core.errors import BadInputError, UnfinishedError

if TYPE_CHECKING:
    from unteach import Plan, Report, Scan


def confirm(plan: "Plan", output: Output, yes: bool) -> bool:
    from unteach.report.terminal import show_plan

    output.end_bar()
    show_plan(output.stderr, plan)
    if yes:
        return True
    if (answer := _answer("Go ahead? [y/N] ")) is None:
        raise BadInputError("Nobody is there to confirm the plan. Give --yes to go ahead.")
    return answer in ("y", "yes")


def confirm_most(yes: bool) -> bool:
    """`--yes` means that nobody is watching, so it cannot answer this."""
    return not yes and _answer("That is most of a store. Type 'most' to go ahead: ") == "most"


def _answer(question: str) -> str | None:
    typer.echo(question, nl=False, err=True)
    if line := sys.stdin.readline():
        return line.strip().casefold()
    typer.echo(err=True)
    return None


def finish(report: "Report", output: Output) -> None:
    from unteach.report.terminal import show_report

    output.result(report.summary(), lambda console: show_report(console, report))
    raise typer.Exit(EXIT_CODES[report.verdict])


def finish_scan(scan: "Scan", output: Output) -> None:
    from unteach.report.terminal import show_scan

    output.result(scan.model_dump(mode="json"), lambda console: show_scan(console, scan))
    if scan.unreadable:
        raise typer.Exit(UnfinishedError.exit_code)
    is_unsettled = scan.open_items or scan.unchecked
    raise typer.Exit(EXIT_CODES["leaks"] if scan.findings else EXIT_CODES["inconclusive"] if is_unsettled else 0)
