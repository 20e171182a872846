"""Reads two versions of an API, maps one to the other, and keeps what a person has put in an earlier map."""

import shlex
from pathlib import Path

from unteach.agent.description import Agent, Tools
from unteach.agent.file import read_agent
from unteach.agent.sources import open_toolbox
from unteach.core.api_map import ApiMap, ToolMapping
from unteach.core.atomic import writable_file
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.paths import expanded
from unteach.core.record import digest
from unteach.data.api_files import ApiVersion, read_api, read_map, write_map
from unteach.migrate.mapping import assembled, compare

Source = str | Path | Tools | Agent

_COMMAND = "stdio:"
_REMOVED = {"status": "review", "reason": "A person removed this entry from the map."}


def adapt(old: Source, new: Source, out: Path | None) -> ApiMap:
    earlier = _earlier(out) if out else None
    before, after = _api(old), _api(new)
    mapped = compare(before, after)
    if out:
        proposed = {entry.old: _digest(entry) for entry in mapped.tools}
        mapped = _with_edits(mapped, earlier, before, after, out) if earlier else mapped
        mapped = mapped.model_copy(update={"proposed": proposed})
        if not earlier or mapped.model_dump() != earlier.model_dump():  # writing would take a person's comments out
            write_map(mapped, out)
    return mapped


def _api(source: Source) -> ApiVersion:
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        source = Tools(url=source)
    elif isinstance(source, str) and source.startswith(_COMMAND):
        if not source.removeprefix(_COMMAND).strip():
            raise BadInputError(f"Give the server's command after {_COMMAND}")
        try:
            source = Tools(command=tuple(shlex.split(source.removeprefix(_COMMAND))))
        except ValueError:
            raise BadInputError(f"A quote is never closed in the command after {_COMMAND}") from None
    elif isinstance(source, str | Path):
        if (path := expanded(source)).suffix.casefold() != ".toml":
            return read_api(path)
        source = read_agent(path)
    agent = Agent(tools=(source,)) if isinstance(source, Tools) else source
    where = ", ".join(each.describe() for each in agent.tools) or "The agent"
    with open_toolbox(agent.without_guard()) as toolbox:
        if not toolbox.tools:
            raise BadInputError(f"{where} offers no tools, so there is no API version to compare.")
        return ApiVersion.of(toolbox.tools, where)


def _earlier(out: Path) -> ApiMap | None:
    if writable_file(out, "") and not (out.exists() and out.stat().st_size):
        return None
    try:
        return read_map(out)
    except BadInputError as error:
        raise BadInputError(f"{out} would be overwritten, and cannot be read as an API map. {error}") from None


def _with_edits(mapped: ApiMap, earlier: ApiMap, before: ApiVersion, after: ApiVersion, out: Path) -> ApiMap:
    """A rejection always stays. Any other edit stays for as long as the arguments of both its tools do."""
    olds, news = ({tool.name: tool for tool in api.tools} for api in (before, after))

    def is_as_it_was(name: str, now: dict[str, ToolSpec], then: dict[str, ToolSpec]) -> bool:
        return name in now and then.get(name, now[name]).parameters == now[name].parameters

    def still_holds(entry: ToolMapping) -> bool:
        if not entry.is_applied:
            return entry.old in mapped.by_old
        is_old_unchanged = is_as_it_was(entry.old, olds, earlier.old_specs)
        return is_old_unchanged and is_as_it_was(entry.new or "", news, earlier.new_specs)

    edited = [entry for entry in earlier.tools if earlier.proposed.get(entry.old) != _digest(entry)]
    if lost := [entry.old for entry in edited if entry.is_applied and not still_holds(entry)]:
        raise BadInputError(
            f"The API map {out} has entries edited by hand that do not fit these API versions, and would be lost: "
            f"{', '.join(lost[:5])}. Remove those entries, or give another --out."
        )
    entries = mapped.by_old.copy()
    for name in (earlier.proposed.keys() - earlier.by_old.keys()) & entries.keys():
        entries[name] = entries[name].model_copy(update=_REMOVED) if entries[name].is_applied else entries[name]
    for entry in filter(still_holds, edited):
        is_breaking = entry.breaking or entries.get(entry.old, entry).breaking
        entries[entry.old] = entry.model_copy(update={"breaking": is_breaking})
    return assembled(entries, before, after)


def _digest(entry: ToolMapping) -> str:
    return digest(entry.model_dump(mode="json", exclude_defaults=True))
