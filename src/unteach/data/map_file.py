"""The file of an API map, which people edit: JSON or, by its name, YAML."""

import json
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from unteach.core.api_map import ApiMap, Mapping
from unteach.core.atomic import write_text
from unteach.core.errors import BadInputError, brief, suggestion
from unteach.data.api_files import document_rows, is_yaml
from unteach.data.rows import folded_keys, read_text

_ALWAYS_WRITTEN = {"old", "new", "status", "reason", "arguments"}


def read_map(path: Path) -> ApiMap:
    rows = document_rows(text := read_text(path), path)
    values = folded_keys(rows[0][1], "an API map", str(path)) if len(rows) == 1 else {}
    if values.get("format_version", 1) != 1:
        raise BadInputError(f"{path} has format_version {values['format_version']!r}; this Unteach reads version 1.")
    if not isinstance(listed := values.get("tools"), list):
        raise BadInputError(f"{path} is not an API map: it has no list of `tools`. `unteach adapt` writes one.")
    entries: dict[str, Mapping] = {}
    for number, value in enumerate(listed, 1):
        row = folded_keys(value, "an entry", f"{path}, entry {number}")
        if isinstance(entry := _entry(row), str) or entry.old in entries:
            fault = entry if isinstance(entry, str) else f"{entry.old!r} has two entries."
            raise BadInputError(f"{path}, {_place(text, row.get('old'), number)}: {fault}")
        entries[entry.old] = entry
    values.pop("breaking", None)  # of `adapt --json`, whose output serves as a map too
    try:
        return ApiMap.model_validate(values | {"tools": tuple(entries.values())})
    except ValidationError as error:
        raise BadInputError(f"{path}: {brief(error)}.") from None


def write_map(mapped: ApiMap, path: Path) -> None:
    values = mapped.model_dump(mode="json") | {"tools": [_row(entry) for entry in mapped.tools]}
    if is_yaml(path):
        write_text(path, yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120))
    else:
        write_text(path, json.dumps(values, indent=2, ensure_ascii=False) + "\n")


class _Dumper(yaml.SafeDumper):
    """Quotes text such as `1e3`, which YAML 1.2 reads as a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE][-+]?\d+$"), list("-0123456789"))


def _entry(row: dict[str, Any]) -> Mapping | str:
    """The entry, or a sentence on what is wrong with the row."""
    if unknown := next((key for key in row if key not in Mapping.model_fields), None):
        return f"the key {unknown!r} is not known in an entry.{suggestion(unknown, Mapping.model_fields)}"
    try:
        return Mapping.model_validate({key: value for key, value in row.items() if value is not None})
    except ValidationError as error:
        return f"{brief(error)}."


def _row(entry: Mapping) -> dict[str, Any]:
    given = entry.model_dump(mode="json", exclude_defaults=True)
    shown = _ALWAYS_WRITTEN | ({"accepted"} if entry.status == "review" else set())
    return {
        key: given.get(key, value) for key, value in entry.model_dump(mode="json").items() if key in {*shown, *given}
    }


def _place(text: str, old: object, number: int) -> str:
    starts = [found.start() for found in re.finditer(rf"\bold\W+{re.escape(str(old))}(?![\w.-])", text, re.I)]
    return f"line {text.count(chr(10), 0, starts[-1]) + 1}" if starts else f"entry {number}"
