"""Where a command's words go: results to stdout; progress, questions and errors to stderr."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from unteach.core.errors import UnfinishedError, UnteachError, explained
from unteach.core.progress import LOGGER
from unteach.models.ranks.launch import followed, leading

EXIT_CODES = {None: 0, "forgotten": 0, "leaks": 1, "damaged": 1, "inconclusive": 3}

_QUIET_SECONDS = 15


class Output(logging.Handler):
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


@contextmanager
def running(as_json: bool, level: int = logging.DEBUG) -> Iterator[Output]:
    """Shows progress, and turns every failure into a message and an exit code."""
    output = Output(as_json)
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
def running_together(as_json: bool) -> Iterator[Output]:
    """For a command that runs a model. Under a launcher, the leader alone runs it, prints and has the exit code."""
    with running(False, logging.WARNING):
        if followed():
            raise typer.Exit
    with running(as_json) as output, leading():
        yield output
