"""Reads two versions of an API, maps one to the other, and keeps what a person has put in an earlier map."""

import shlex
from pathlib import Path

from unteach.adapting.mapping import assembled, compare
from unteach.agent.file import Agent, Tools, read_agent
from unteach.agent.sources import open_toolbox
from unteach.core.api_map import ApiMap, Mapping
from unteach.core.errors import BadInputError
from unteach.data.api_files import Api, read_api
from unteach.data.map_file import read_map, write_map
from unteach.storage.atomic import writable_file

Source = str | Path | Tools | Agent

_COMMAND = "stdio:"


def adapt(old: Source, new: Source, out: Path | None) -> ApiMap:
    earlier = _earlier(out) if out else None
    before, after = _api(old), _api(new)
    mapped = compare(before, after)
    if out:
        mapped = _with_edits(mapped, earlier, before, after, out) if earlier else mapped
        write_map(mapped, out)
    return mapped


def _api(source: Source) -> Api:
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        source = Tools(url=source)
    elif isinstance(source, str) and source.startswith(_COMMAND):
        try:
            source = Tools(command=tuple(shlex.split(source.removeprefix(_COMMAND))))
        except ValueError:
            raise BadInputError(f"A quote is never closed in the command after {_COMMAND}") from None
    elif isinstance(source, str | Path):
        if (path := Path(source).expanduser()).suffix.casefold() != ".toml":
            return read_api(path)
        source = read_agent(path)
    agent = Agent(tools=(source,)) if isinstance(source, Tools) else source
    where = ", ".join(each.describe() for each in agent.tools) or "The agent"
    with open_toolbox(agent.without_guard()) as toolbox:
        if not toolbox.tools:
            raise BadInputError(f"{where} has no tools.")
        return Api.of(toolbox.tools, where)


def _earlier(out: Path) -> ApiMap | None:
    if writable_file(out, "") and not (out.exists() and out.stat().st_size):
        return None
    try:
        return read_map(out)
    except BadInputError as error:
        raise BadInputError(f"{out} would be overwritten, and cannot be read as an API map. {error}") from None


def _with_edits(mapped: ApiMap, earlier: ApiMap, before: Api, after: Api, out: Path) -> ApiMap:
    """An entry stays as it is for as long as both of its tools do."""
    olds, news = ({tool.name: tool for tool in api.tools} for api in (before, after))

    def still_holds(entry: Mapping) -> bool:
        old, new = olds.get(entry.old), news.get(entry.new or "")
        if old is None or earlier.old_specs.get(entry.old, old) != old:
            return False
        if not entry.new:
            return entry.old not in news and entry.accepted
        return new is not None and earlier.new_specs.get(entry.new, new) == new

    kept = {entry.old: entry for entry in earlier.tools if still_holds(entry)}
    if lost := [entry.old for entry in earlier.tools if entry.accepted and entry.old not in kept]:
        raise BadInputError(
            f"{out} has accepted entries that do not fit these versions, and would be lost: {', '.join(lost[:5])}. "
            "Take them out, or give another --out."
        )
    return assembled(mapped.by_old | kept, before, after)
