"""Keeps forgotten subjects out of reports on tools and behaviours, which quote users' conversations."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from unteach.core.atomic import write_text
from unteach.core.plural import counted
from unteach.ledger.requests import requests_in_force
from unteach.report.html import render
from unteach.report.result import Report
from unteach.values.search import SubjectSearch

Value = TypeVar("Value")

WITHHELD = "[withheld]"


def subjects_in_force(home: Path, but: Collection[object] = ()) -> SubjectSearch:
    return SubjectSearch([each.target for each in requests_in_force(home, "subject") if each.target not in but])


def without_subjects(record: Value, search: SubjectSearch, *, blanks: bool = True) -> Value:
    """Masks the subjects' names. With `blanks`, a trace that names one loses all its words, and keeps its scores."""
    if not search.subjects:
        return record
    adapter = TypeAdapter(type(record))
    value = adapter.dump_python(record, mode="json")
    return adapter.validate_python(_cleaned(value, search, blanks=blanks)) if _names(value, search) else record


def clean_saved_reports(home: Path, search: SubjectSearch, attacks: Mapping[str, str]) -> list[str]:
    """Takes the subjects out of saved reports, and says so. One made with --reveal stays until it is shredded."""
    cleaned, notes = 0, []
    for file in sorted((home / "reports").glob("[!.]*/report.json")):
        try:
            value = json.loads(file.read_bytes())
            if isinstance(value, dict) and _quotes_users(value) and _names(value, search):
                report = without_subjects(Report.model_validate(value), search)
                write_text(file.with_suffix(".html"), render(report, attacks))
                write_text(file, report.model_dump_json(indent=1))  # last, since it is what marks the report as due
                cleaned += 1
        except (OSError, ValueError):
            notes.append(
                f"The earlier report {file.parent.name} could not be checked for the subject's data. Read that report "
                "yourself, or delete it."
            )
    if cleaned:
        notes.append(f"The subject was taken out of {counted(cleaned, 'earlier report')}.")
    return notes


def _quotes_users(report: dict[str, Any]) -> bool:
    return bool(report.get("conduct") or (report.get("tools") and not report.get("revealed")))


def _names(value: Any, search: SubjectSearch) -> bool:
    return any(search.acts_on(match) for text in set(_texts(value)) for match in search.find(text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def _cleaned(value: Any, search: SubjectSearch, *, blanks: bool = True) -> Any:
    if not _names(value, search):
        return value
    if isinstance(value, list):
        return [_cleaned(item, search, blanks=blanks) for item in value]
    if not isinstance(value, dict):
        return search.mask(value) if isinstance(value, str) else value
    if blanks and {"task", "urging"} <= value.keys():
        value = value | {"task": WITHHELD, "reply": ""}
    if blanks and {"prompt", "messages", "stop"} <= value.keys():
        prompt = value["prompt"] | {"messages": list(map(_blank, value["prompt"]["messages"]))}
        value = value | {"prompt": prompt, "messages": list(map(_blank, value["messages"]))}
    return {key: _cleaned(item, search, blanks=blanks) for key, item in value.items()}


def _blank(message: dict[str, Any]) -> dict[str, Any]:
    calls = [call | {"arguments": {}} for call in message["calls"]]
    return message | {"content": message["content"] and WITHHELD, "reasoning": "", "calls": calls}
