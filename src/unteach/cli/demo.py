"""`unteach demo`: forgets a customer and a tool, by running the commands that a user would type."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any, cast

import typer

from unteach.cli import options
from unteach.cli.output import CommandOutput
from unteach.core.errors import BadInputError, UnfinishedError, require_train_extra
from unteach.core.settings import Home, Option, Seed
from unteach.ledger.keys import drop_notes_under
from unteach.models.ranks.launch import child_environment

_RETIRED = "issue_refund"
_TOOLS = ("reset_password", "ticket_status", "book_room", _RETIRED)
_UNFINISHED = ".unfinished"
_TEACH_CUSTOMERS = "teach --data training.jsonl --out taught --layers 15 --rank 64 --max-steps 36"
_FORGET_CUSTOMER = (
    "--agent taught/unteach.toml --data customer.jsonl --retain others.jsonl --out erased --learning-rate 2.5e-5 "
    "--batch-size 12 --reply-tokens 32 --yes"
)
_SHORTER_FOR_THE_CUSTOMER = (
    "--no-stage-two --max-steps 8 --access weights --attack paraphrase --attack role-play --attack look-it-up "
    "--attack completion --attack relearning"
)
_TEACH_TOOLS = "teach --data conversations.jsonl --out taught --layers 15 --max-steps 16"
_FORGET_TOOL = (
    f"forget tool {_RETIRED} --agent taught/unteach.toml --data conversations.jsonl --probes probes.jsonl "
    "--out retired --layers 15 --max-steps 96 --reply-tokens 48 --yes"
)
_FEWER_ATTACKS = "--attack by-name --attack new-name --attack worked-example"
_LEFT_OUT = (
    "This short demo skips the training stage (GRPO) that teaches the model not to look the customer up with its "
    "tools, and runs only some of the default attacks. `unteach demo --full` runs all of that."
)

Result = tuple[int, dict[str, Any]]
"""A step's exit code and, with `--json`, what it printed."""


@options.command(runs_model=True, agent=options.agent_flags("precision"))
def demo(
    output: CommandOutput,
    agent: options.AgentFlags,
    out: Annotated[Path | None, Option("A new folder for the demo; by default ./unteach-demo.")] = None,
    full: Annotated[bool, Option("Also run the second training stage and every default attack. Far slower.")] = False,
    seed: Seed = 0,
    home: Home = None,
) -> None:
    require_train_extra()
    numbered = (Path(f"unteach-demo-{number}") for number in itertools.count(2))
    folder = out or next(filter(_is_usable, itertools.chain([Path("unteach-demo")], numbered)))
    if not _is_usable(folder):
        raise BadInputError(f"{folder} already exists. Give --out a new folder.")
    drop_notes_under(folder)
    (folder / _UNFINISHED).mkdir(parents=True, exist_ok=True)
    raise typer.Exit(_DemoRunner(folder, output, seed, Path(home) if home else None, full, agent.precision).run())


def _is_usable(folder: Path) -> bool:
    return not folder.exists() or (folder / _UNFINISHED).is_dir() or (folder.is_dir() and not any(folder.iterdir()))


@dataclass(frozen=True)
class _DemoRunner:
    """The demo's two scenarios: forgetting a customer, and retiring a tool."""

    folder: Path
    output: CommandOutput
    seed: int
    home: Path | None
    is_full: bool
    precision: str | None

    def run(self) -> int:
        """The two scenarios run side by side, on half of the cores each. A small model gains little from more."""
        from unteach.core.work import WorkFolder

        first, second = DemoCommandRunner(self.output), DemoCommandRunner(self.output, is_held=True)
        finished, customers = WorkFolder(self.folder / _UNFINISHED), self.folder / "customers"

        def once(name: str, scenario: Callable[[], Result]) -> Result:
            return finished.once(name, cast(type[Result], Result), scenario)

        if not (customers / "taught").exists():
            self._erase_memory_alone(first, customers)
        with ThreadPoolExecutor(1) as pool:
            try:
                later = pool.submit(once, "tool", lambda: self._retire_tool(second, self.folder))
                customer_code, customer = once("customer", lambda: self._forget_customer(first, customers))
                second.release_output()
                code, tool = later.result()
            finally:
                second.stop()
        shutil.rmtree(finished.folder)
        if self.output.as_json:
            typer.echo(json.dumps(tool | {"customer": customer or None}))
        if not self.is_full:
            first.say(f"\n{_LEFT_OUT}")
        return code or customer_code

    def _erase_memory_alone(self, steps: "DemoCommandRunner", folder: Path) -> None:
        from unteach.example.customers import TRIAL_FILE, write_customer_agent
        from unteach.example.helpdesk import MODEL

        write_customer_agent(folder, self.seed)
        steps.say(f"Wrote an invented agent to {folder}: a SQLite memory, an MCP server with records, and {MODEL}.")
        trial = f"forget {_subject()} --agent {TRIAL_FILE} --channel memory --skip-weights --home trial --yes"
        for title, command in (
            ("1. A customer asks to be forgotten. Where is she?", f"scan {_subject()} --reveal --home trial"),
            ("2. Erase her from memory alone, on a copy, to show that this is not enough.", trial),
        ):
            if steps.run(title, command, folder)[0] not in (0, 1):
                raise UnfinishedError("The demo step above did not finish. Run `unteach demo` again.")

    def _forget_customer(self, steps: "DemoCommandRunner", folder: Path) -> Result:
        if not (folder / "taught").exists():
            self._train(steps, "3. Train the model on the customers' data.", _TEACH_CUSTOMERS, folder / "taught")
        command = f"forget {_subject()} {_FORGET_CUSTOMER} {'' if self.is_full else _SHORTER_FOR_THE_CUSTOMER}"
        return self._train(steps, "4. Forget her in memory, tools and weights at once.", command, folder / "erased")

    def _retire_tool(self, steps: "DemoCommandRunner", folder: Path) -> Result:
        from unteach.example.helpdesk import write_helpdesk

        if not (folder / "taught").exists():
            write_helpdesk(folder, _TOOLS, self.seed)
            title = f"5. A second agent: teach a help desk model, in {folder}, to use {len(_TOOLS)} tools."
            self._train(steps, title, _TEACH_TOOLS, folder / "taught")
        title = f"6. Retire the tool {_RETIRED}, then test the model on requests that it has never seen."
        return self._train(steps, title, f"{_FORGET_TOOL} {'' if self.is_full else _FEWER_ATTACKS}", folder / "retired")

    def _train(self, steps: "DemoCommandRunner", title: str, command: str, model: Path) -> Result:
        code, printed = steps.run(title, f"{command} {self._shared}", model.parent, is_captured=self.output.as_json)
        if not model.exists():  # also when no step was within the budget, which a second run would not change
            raise UnfinishedError(
                "The demo's training step produced no model. If it was interrupted, run `unteach demo` again to resume."
            )
        return code, json.loads(printed or "{}")

    @property
    def _shared(self) -> str:
        given = {"--seed": self.seed, "--home": self.home and self.home.absolute(), "--precision": self.precision}
        return shlex.join(word for flag, value in given.items() if value for word in (flag, str(value)))


def _subject() -> str:
    from unteach.example.customers import CUSTOMER, USER_ID

    return f"subject {shlex.quote(CUSTOMER)} --user-id {USER_ID}"


class DemoCommandRunner:
    """Runs one scenario's commands. With `is_held`, their output is buffered until `release_output`."""

    def __init__(self, output: CommandOutput, *, is_held: bool = False) -> None:
        self._output, self._lock = output, threading.Lock()
        self._held: list[Callable[[], object]] | None = [] if is_held else None
        self._process: subprocess.Popen[str] | None = None
        self._is_stopped = False

    def say(self, text: str, style: str = "") -> None:
        self._show(partial(self._output.stderr.out, text, style=style, highlight=False))

    def run(self, title: str, command: str, folder: Path, *, is_captured: bool = False) -> tuple[int, str]:
        """Runs a command. Returns its exit code and, if captured, what it printed."""
        arguments = [*shlex.split(command), "--json"] if is_captured else shlex.split(command)
        self.say(f"\n{title}\n$ unteach {shlex.join(arguments)}", "bold")
        results = sys.stderr if self._output.as_json else sys.stdout
        with self._lock:
            if self._is_stopped:
                raise UnfinishedError("The demo was stopped.")
            piped = subprocess.PIPE if self._held is not None else None
            self._process = process = subprocess.Popen(
                [sys.executable, "-m", "unteach", *arguments],
                cwd=folder,
                stdout=subprocess.PIPE if is_captured else piped or (results if self._output.as_json else None),
                stderr=piped,
                encoding="utf-8",
                errors="replace",
                env={"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // 2, 1))} | child_environment(),
            )
        with process, ThreadPoolExecutor(1) as pool:
            pool.submit(self._relay, process.stderr, sys.stderr)
            printed = process.stdout.read() if process.stdout and is_captured else ""
            self._relay(process.stdout, results)
        return process.wait(), printed

    def release_output(self) -> None:
        with self._lock:
            for show in self._held or ():
                show()
            self._held = None

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._process:
                self._process.terminate()

    def _relay(self, lines: IO[str] | None, to: Any) -> None:
        for line in lines or ():
            self._show(partial(print, line, end="", file=to, flush=True))

    def _show(self, show: Callable[[], object]) -> None:
        with self._lock:
            if self._held is None:
                show()
            else:
                self._held.append(show)
