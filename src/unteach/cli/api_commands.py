"""`unteach adapt` and `unteach evolve`: for when an API changes."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.output import running

_MAP = Path("api-map.json")
_SOURCE = "A file of tools or OpenAPI, an agent file, an MCP server's URL, or 'stdio:COMMAND'."


def adapt(
    old: Annotated[str, Argument(help=f"The version that callers know. {_SOURCE}")],
    new: Annotated[str, Argument(help="The version that replaces it.")],
    out: Annotated[Path | None, Option(help=f"The map, as JSON or YAML; by default {_MAP}. Edits are kept.")] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 on a breaking change, and write a map only with --out.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Map one version of an API to the next."""
    with running(as_json) as output:
        from unteach.report.api_map import show_map

        path = out or (None if check else _MAP)
        mapped = unteach.adapt(old, new, out=path)
        output.result(mapped.summary(), lambda console: show_map(console, mapped, path))
    raise typer.Exit(int(check and mapped.breaking))
