"""A command's output: results to stdout; progress, questions and errors to stderr."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from unteach.core.errors import BadInputError, UnfinishedError, UnteachError, explained
from unteach.core.progress import LOGGER
from unteach.models.ranks.launch import as_leader, follow_leader

if TYPE_CHECKING:
    from unteach import Plan, Report, Scan
    from unteach.core.record import Record

_EXIT_CODES = {None: 0, "forgotten": 0, "leaks": 1, "damaged": 1, "inconclusive": 3}

_QUIET_SECONDS = 15


class CommandOutput(logging.Handler):
    """Shows a command's progress, plan and result, and asks for confirmation."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json
        self.stdout, self.stderr = Console(), Console(stderr=True)
        columns = TextColumn("  {task.description}"), BarColumn(), MofNCompleteColumn()
        self._bar = Progress(*columns, console=self.stderr, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("")
        self._started = self._last_line = time.monotonic()

    def result(self, values: dict[str, Any], show: Callable[[Console], None]) -> None:
        self.end_bar()
        if self.as_json:
            typer.echo(json.dumps(values))
        else:
            show(self.stdout)

    def text(self, values: dict[str, Any], text: str) -> None:
        from unteach.report.terminal import say

        self.result(values, lambda console: say(console, text))

    def record(self, record: "Record", show: Callable[[Console, Any], None]) -> None:
        self.result(record.model_dump(mode="json"), lambda console: show(console, record))

    def finish(self, report: "Report") -> NoReturn:
        """Prints the report, and exits with the code of its verdict."""
        from unteach.report.terminal import show_report

        self.result(report.summary(), lambda console: show_report(console, report))
        raise typer.Exit(_EXIT_CODES[report.verdict])

    def finish_scan(self, scan: "Scan") -> NoReturn:
        from unteach.report.terminal import show_scan

        self.record(scan, show_scan)
        if scan.unreadable:
            raise typer.Exit(UnfinishedError.exit_code)
        if scan.findings:
            raise typer.Exit(_EXIT_CODES["leaks"])
        raise typer.Exit(_EXIT_CODES["inconclusive"] if scan.open_items or scan.unchecked else 0)

    def confirm(self, yes: bool) -> "Callable[[Plan], bool]":
        """The callback that shows a plan and, without `--yes`, asks whether to go ahead."""

        def ask(plan: "Plan") -> bool:
            from unteach.report.terminal import show_plan

            self.end_bar()
            show_plan(self.stderr, plan)
            if yes:
                return True
            if (answer := _answer("Go ahead? [y/N] ")) is None:
                raise BadInputError("The plan was not confirmed: standard input is closed. Give --yes to go ahead.")
            return answer in ("y", "yes")

        return ask

    def confirm_most(self, yes: bool) -> "Callable[[Plan], bool]":
        """The callback for a plan that deletes most of a store. With `--yes` nobody is watching, so it declines."""
        return lambda _: not yes and _answer("This deletes most of a store. Type 'most' to go ahead: ") == "most"

    def emit(self, record: logging.LogRecord) -> None:
        counts = getattr(record, "progress", None)
        if counts and self.stderr.is_terminal:
            self._bar.update(self._task, description=counts[0], completed=counts[1], total=counts[2] or None)
            self._bar.start()
        elif not counts or time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.end_bar()
            self._last_line = time.monotonic()
            minutes, seconds = divmod(round(self._last_line - self._started), 60)
            self.stderr.out(f"[{minutes}:{seconds:02d}] {'  ' if counts else ''}{record.getMessage()}", highlight=False)

    def end_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _answer(question: str) -> str | None:
    typer.echo(question, nl=False, err=True)
    if line := sys.stdin.readline():
        return line.strip().casefold()
    typer.echo(err=True)
    return None


@contextmanager
def running(as_json: bool, level: int = logging.DEBUG) -> Iterator[CommandOutput]:
    """Shows progress, and turns every failure into a message and an exit code."""
    output = CommandOutput(as_json)
    LOGGER.setLevel(level)
    LOGGER.propagate = False
    LOGGER.addHandler(output)
    try:
        yield output
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("UNTEACH_DEBUG"):
            raise
        # Python's own exit code for a crash is 1, which here means "leaks".
        known = error if isinstance(error, UnteachError) else UnfinishedError(explained(error))
        output.end_bar()
        typer.echo(f"Error: {known}", err=True)
        if as_json:
            typer.echo(json.dumps({"error": str(known)}))
        raise typer.Exit(known.exit_code) from None
    finally:
        output.end_bar()
        LOGGER.removeHandler(output)


@contextmanager
def running_together(as_json: bool) -> Iterator[CommandOutput]:
    """For a command that runs a model. Under a launcher, only rank 0 runs it, prints and sets the exit code."""
    with running(False, logging.WARNING):
        if follow_leader():
            raise typer.Exit
    with running(as_json) as output, as_leader():
        yield output
