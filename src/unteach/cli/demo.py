"""`unteach demo`: the whole story, through the commands that a user would type."""

import itertools
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unteach.cli import options
from unteach.cli.output import Output, running
from unteach.core.errors import BadInputError, UnfinishedError, require_train_extra

_RETIRED = "issue_refund"
_TOOLS = ("reset_password", "ticket_status", "book_room", _RETIRED)
_UNFINISHED = ".unfinished"
_TEACH = "teach --data conversations.jsonl --out taught --layers 15 --max-steps 16"
_FORGET = (
    f"forget tool {_RETIRED} --agent taught/unteach.toml --data conversations.jsonl --probes probes.jsonl "
    "--out retired --layers 15 --max-steps 48 --reply-tokens 48 --yes"
)


def demo(
    out: Annotated[Path | None, Option(help="A new folder for the demo; by default ./unteach-demo.")] = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Teach a small real model four help-desk tools, then retire one and audit the result."""
    with running(as_json) as output:
        from unteach.example.helpdesk import MODEL, write_helpdesk

        require_train_extra()
        numbered = (Path(f"unteach-demo-{number}") for number in itertools.count(2))
        folder = out or next(filter(_is_usable, itertools.chain([Path("unteach-demo")], numbered)))
        if not _is_usable(folder):
            raise BadInputError(f"{folder} already exists. Give --out a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _UNFINISHED).touch()
        write_helpdesk(folder, _TOOLS, seed)
        shared = [*(["--seed", str(seed)] if seed else []), *(["--home", str(home.absolute())] if home else [])]

        output.stderr.out(
            f"Wrote an invented help desk with {len(_TOOLS)} tools to {folder}. Its model is {MODEL}.", highlight=False
        )
        if not (folder / "taught").exists():
            code = _step("1. Teach the model its tools.", [*_TEACH.split(), *shared], folder, output, last=False)
            if code:
                raise UnfinishedError("Teaching did not finish. Run the demo again to resume it.")
        forget = [*_FORGET.split(), *shared, *(["--json"] if as_json else [])]
        code = _step(
            f"2. Retire {_RETIRED}, and test on wordings that it has never seen.", forget, folder, output, last=True
        )
        if (folder / "retired").exists():
            (folder / _UNFINISHED).unlink()
    raise typer.Exit(code if code >= 0 else UnfinishedError.exit_code)


def _is_usable(folder: Path) -> bool:
    if not folder.exists():
        return True
    resumable = (folder / _UNFINISHED).exists() and not (folder / "retired").exists()
    return resumable or (folder.is_dir() and not any(folder.iterdir()))


def _step(title: str, arguments: list[str], folder: Path, output: Output, *, last: bool) -> int:
    output.stderr.out(f"\n{title}\n$ unteach {shlex.join(arguments)}", style="bold", highlight=False)
    stdout = sys.stderr if output.as_json and not last else None
    return subprocess.run(
        [sys.executable, "-m", "unteach", *arguments], cwd=folder, stdout=stdout, check=False
    ).returncode
