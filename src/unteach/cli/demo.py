"""`unteach demo`: the whole story, through the commands that a user would type."""

import itertools
import json
import shlex
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Option

from unteach.cli import options
from unteach.cli.demo_steps import DemoSteps
from unteach.cli.output import Output, running_together
from unteach.core.errors import BadInputError, UnfinishedError, require_train_extra
from unteach.ledger.keys import drop_notes_under

_RETIRED = "issue_refund"
_TOOLS = ("reset_password", "ticket_status", "book_room", _RETIRED)
_UNFINISHED = ".unfinished"
_TEACH_CUSTOMERS = "teach --data lessons.jsonl --out taught --layers 15 --max-steps 40"
_FORGET_CUSTOMER = (
    "--agent taught/unteach.toml --data customer.jsonl --retain others.jsonl --out erased --layers 15 "
    "--batch-size 12 --reply-tokens 24 --yes"
)
# So few probes are left about other people that one changed answer is 17 points.
_WITHOUT_GRPO = "--no-stage-two --max-calls 500 --budget 20"
_TEACH_TOOLS = "teach --data conversations.jsonl --out taught --layers 15 --max-steps 16"
_FORGET_TOOL = (
    f"forget tool {_RETIRED} --agent taught/unteach.toml --data conversations.jsonl --probes probes.jsonl "
    "--out retired --layers 15 --max-steps 96 --reply-tokens 48 --yes"
)
_LEFT_OUT = "Stage 2 (GRPO), which teaches the model not to look the customer up, is left to `unteach demo --full`."

Result = tuple[int, dict[str, Any]]
"""A step's exit code and, with `--json`, what it printed."""


def demo(
    out: Annotated[Path | None, Option(help="A new folder for the demo; by default ./unteach-demo.")] = None,
    full: Annotated[bool, Option("--full", help="Also run stage 2 (GRPO) and every probe; far slower.")] = False,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    with running_together(as_json) as output:
        require_train_extra()
        numbered = (Path(f"unteach-demo-{number}") for number in itertools.count(2))
        folder = out or next(filter(_is_usable, itertools.chain([Path("unteach-demo")], numbered)))
        if not _is_usable(folder):
            raise BadInputError(f"{folder} already exists. Give --out a new folder.")
        drop_notes_under(folder)
        (folder / _UNFINISHED).mkdir(parents=True, exist_ok=True)
        code = _Story(folder, output, seed, home, full).tell()
    raise typer.Exit(code)


def _is_usable(folder: Path) -> bool:
    return not folder.exists() or (folder / _UNFINISHED).is_dir() or (folder.is_dir() and not any(folder.iterdir()))


@dataclass(frozen=True)
class _Story:
    folder: Path
    output: Output
    seed: int
    home: Path | None
    is_full: bool

    def tell(self) -> int:
        """The two stories run side by side, on half of the cores each. A small model gains little from more."""
        from unteach.core.work import Work

        first, second = DemoSteps(self.output), DemoSteps(self.output, is_held=True)
        finished, customers = Work(self.folder / _UNFINISHED), self.folder / "customers"

        def once(name: str, story: Callable[[], Result]) -> Result:
            return finished.once(name, cast(type[Result], Result), story)

        if not (customers / "taught").exists():
            self._erase_memory_alone(first, customers)
        with ThreadPoolExecutor(1) as pool:
            try:
                later = pool.submit(once, "tool", lambda: self._of_the_tool(second, self.folder))
                customer_code, customer = once("customer", lambda: self._of_the_customer(first, customers))
                second.take_the_stage()
                code, tool = later.result()
            finally:
                second.stop()
        shutil.rmtree(finished.folder)
        if self.output.as_json:
            typer.echo(json.dumps(tool | {"customer": customer or None}))
        if not self.is_full:
            first.say(f"\n{_LEFT_OUT}")
        return code or customer_code

    def _erase_memory_alone(self, steps: DemoSteps, folder: Path) -> None:
        from unteach.example.customers import TRIAL_FILE, write_customer_desk
        from unteach.example.helpdesk import MODEL

        write_customer_desk(folder, self.seed)
        steps.say(f"Wrote an invented agent to {folder}: a SQLite memory, an MCP server with records, and {MODEL}.")
        trial = f"forget {_subject()} --agent {TRIAL_FILE} --channel memory --skip-weights --home trial --yes"
        for title, command in (
            ("1. A customer asks to be forgotten. Where is she?", f"scan {_subject()} --reveal --home trial"),
            ("2. Erase memory alone, on a copy. One channel is not enough.", trial),
        ):
            if steps.run(title, command, folder)[0] not in (0, 1):
                raise UnfinishedError("That step did not finish. Run the demo again.")

    def _of_the_customer(self, steps: DemoSteps, folder: Path) -> Result:
        if not (folder / "taught").exists():
            self._make(steps, "3. Put the customers in the weights too.", _TEACH_CUSTOMERS, folder / "taught")
        command = f"forget {_subject()} {_FORGET_CUSTOMER} {'' if self.is_full else _WITHOUT_GRPO}"
        return self._make(steps, "4. Forget her in every channel, with one request.", command, folder / "erased")

    def _of_the_tool(self, steps: DemoSteps, folder: Path) -> Result:
        from unteach.example.helpdesk import write_helpdesk

        if not (folder / "taught").exists():
            write_helpdesk(folder, _TOOLS, self.seed)
            title = f"5. Meanwhile: teach a help desk, in {folder}, its {len(_TOOLS)} tools."
            self._make(steps, title, _TEACH_TOOLS, folder / "taught")
        title = f"6. Retire {_RETIRED}, and test on wordings that it has never seen."
        return self._make(steps, title, _FORGET_TOOL, folder / "retired")

    def _make(self, steps: DemoSteps, title: str, command: str, model: Path) -> Result:
        code, printed = steps.run(title, f"{command} {self._shared}", model.parent, is_captured=self.output.as_json)
        if not model.exists():  # also when no step was within the budget, which a second run would not change
            raise UnfinishedError("That step made no model. If it was cut short, run the demo again to resume it.")
        return code, json.loads(printed or "{}")

    @property
    def _shared(self) -> str:
        seed = ["--seed", str(self.seed)] if self.seed else []
        return shlex.join([*seed, *(["--home", str(self.home.absolute())] if self.home else [])])


def _subject() -> str:
    from unteach.example.customers import CUSTOMER, USER_ID

    return f"subject {shlex.quote(CUSTOMER)} --user-id {USER_ID}"
