"""Reads many subjects from a CSV, JSON, JSON Lines or TOML file."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_REQUESTS
from unteach.core.target import Subject
from unteach.data.rows import Row, csv_rows, folded_keys, has_header, json_rows, read_text
from unteach.values import split_names

_NAME_COLUMNS = ("name", "subject", "full name", "full_name")
_HALF_IS_MISSING = (
    "half of the name is missing. Give both first and last name, or put a one-word name in a column `full name`."
)
_LONGEST_HEAD = 4_000
_FIELDS = {
    "name": ("name", "subject", "fullname"),
    "aliases": ("alias", "aliases", "email", "emails", "emailaddress", "phone", "phones", "phonenumber", "identifiers"),
    "user_ids": ("userid", "userids"),
    "only_owned": ("onlyowned",),
    "reason": ("reason",),
    "kind": ("kind",),
}
_FIELD_OF = {spelling: field for field, spellings in _FIELDS.items() for spelling in spellings}
_NAMES_SOMEONE = re.compile(
    r"id|uid|nickname|mobile|login|"
    r"(?:user|owner|account|customer|client|member|patient|employee|person)(?:id|no|nr|number|name|ref)?"
)
_PLACEHOLDERS = ("", "-", "?", "none", "null", "n/a", "#n/a", "unknown", "no", "tbd", "not provided")
_ANSWERS = dict.fromkeys(("true", "yes", "y", "1", "x"), True) | dict.fromkeys(("false", "no", "n", "0", ""), False)


def read_subjects(path: str | Path) -> list[Subject]:
    """A subject for each row, which has a `name` and may have `aliases`, `email`, `phone`, `user_ids` and `reason`."""
    path, subjects = Path(path), list[Subject]()
    for line, row in _rows(read_text(path), path):
        if len(subjects) == MAX_REQUESTS:
            raise BadInputError(f"{path} has more than the limit of {MAX_REQUESTS:,} requests. Split the file.")
        where = f"{path}, line {line}"
        fields = _fields(_with_a_whole_name(folded_keys(row, "a request", where), where), where)
        try:
            subjects.append(_subject(fields))
        except BadInputError as error:
            raise BadInputError(f"{where}: {error}") from None
    if not subjects:
        raise BadInputError(f"{path} holds no request. Add a row for each person to forget.")
    return subjects


def _rows(text: str, path: Path) -> Iterator[Row]:
    if path.suffix.lower() == ".toml":
        return _toml_rows(text, path)
    if path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("{", "[")):
        return json_rows(text, path)
    cells = (cell.strip() for cell in re.split(r'[,;\t|\n"]', text[:_LONGEST_HEAD].casefold()))
    known = (*_NAME_COLUMNS, *filter(_is_a_half, cells))
    return csv_rows(text, path, [next((name for name in known if has_header(text, [name])), "name")], every=True)


def _toml_rows(text: str, path: Path) -> Iterator[Row]:
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInputError(f"{path} is not valid TOML: {error}.") from None
    for name, rows in tables.items():
        if name.casefold().removesuffix("s") not in ("request", "subject") or not isinstance(rows, list | dict):
            raise BadInputError(
                f"{path}: {name!r} is not known in a file of people to forget. Write each request under [[request]]."
            )
        starts = [at for at, line in enumerate(text.split("\n"), 1) if line.strip().strip("[] ") == name]
        for number, row in enumerate(rows if isinstance(rows, list) else [rows]):
            yield starts[number] if number < len(starts) else 1, row


def _with_a_whole_name(row: dict[str, Any], where: str) -> dict[str, Any]:
    """Joins a first and a last name. Without its `surname`, a `name` would erase everyone of that first name."""
    pair = next((pair for pair in split_names.pairs(row) if not pair.whose), None)
    if pair is None:
        is_only_a_half = not any(_FIELD_OF.get(_bare(key)) == "name" for key in row) and any(map(_is_a_half, row))
        if is_only_a_half:
            raise BadInputError(f"{where}: {_HALF_IS_MISSING}")
        return row
    given = {key: text for key in row if (text := str(row[key] or "").strip()).casefold() not in _PLACEHOLDERS}
    first, last = (_words(given.get(key, "")) for key in pair[:2])
    bare = next((_words(given.get(key, "")) for key in pair[:2] if split_names.name_part_of(key) == ("", "either")), [])
    named = {key: given[key] for key in given if key not in pair[:2] and _FIELD_OF.get(_bare(key)) == "name"}
    # Beside first and last names, a `subject` column may be an email's subject line.
    others = (text for key, text in named.items() if key != "subject" or {*first, *last} <= {*text.split()})
    if not (name := next(others, "")):
        if len(bare) > 1 and {*map(str.casefold, first + last)} != {*map(str.casefold, bare)}:
            raise BadInputError(
                f"{where}: it is unclear whether `name` holds the full name or a part of it. "
                "Call the columns `first name` and `last name`, or give one called `full name`."
            )
        if len(bare) < 2 and not (first and last):
            raise BadInputError(f"{where}: {_HALF_IS_MISSING}")
        name = " ".join(bare if len(bare) > 1 else [*first, *last])
    rest = {key: row[key] for key in row if key not in pair[:2] and _FIELD_OF.get(_bare(key)) != "name"}
    return rest | {"name": name}


def _words(text: str) -> list[str]:
    """Splits at spaces only. A line break or a tab stays, so that the name is refused for it."""
    return re.findall(r"[\S\t\r\n]+", text)


def _is_a_half(key: str) -> bool:
    return split_names.name_part_of(key) in (("", "first"), ("", "last"))


def _bare(key: str) -> str:
    return re.sub(r"[\W_]|\d+$", "", key)


def _fields(row: dict[str, Any], where: str) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {field: [] for field in _FIELDS}
    for key, value in row.items():
        bare = _bare(key)
        if field := _FIELD_OF.get(bare):
            cells = value if isinstance(value, list) else [value]
            cells = [cell for cell in cells if field == "name" or str(cell).strip().casefold() not in _PLACEHOLDERS]
            sign = "@" if bare.startswith("email") else r"\d" if bare.startswith("phone") else ""
            if not all(re.search(sign, str(cell)) for cell in cells):
                raise BadInputError(
                    f"{where}: the column {key!r} holds something other than its name says: an email needs an @, and "
                    "a phone number needs digits. Correct or empty the cell."
                )
            fields[field] += cells
        elif value not in (None, ""):
            # Left out in silence, a user id would widen an erasure, and an alias would narrow it.
            near = difflib.get_close_matches(bare, ["alias", "email", "phone", "userid", "onlyowned"], 1, 0.7)
            if near or _NAMES_SOMEONE.fullmatch(bare):
                raise BadInputError(
                    f"{where}: the column {key!r} is not understood. "
                    "Call it user_id if it holds the id that the person's records are stored under, "
                    "alias if it holds another name for the person, or ticket if neither."
                )
    return fields


def _subject(fields: dict[str, list[Any]]) -> Subject:
    if any(str(kind).strip().casefold() not in ("", "subject", "person") for kind in fields["kind"]):
        raise BadInputError(
            "Only subjects (people to forget) can be listed in a file. For a tool, run `unteach forget tool`."
        )
    only_owned = [_ANSWERS.get(str(answer).strip().casefold()) for answer in fields["only_owned"]]
    if None in only_owned:
        raise BadInputError("only_owned must be true or false. Correct that cell, or leave it empty.")
    name, *others = fields["name"] or [""]
    aliases, reason = _each([*others, *fields["aliases"]]), " ".join(map(str, fields["reason"])).strip()
    if any(re.fullmatch(r"\d+[.,]0+", str(each).strip()) for each in fields["user_ids"]):
        raise BadInputError("A spreadsheet has turned a user id into a decimal number. Save that column as text.")
    return Subject(name, aliases, _each(fields["user_ids"]), only_owned=any(only_owned), reason=reason)


def _each(cells: Iterable[Any]) -> list[str]:
    values = []
    for cell in cells:
        if isinstance(cell, bool) or not isinstance(cell, str | int):
            raise BadInputError("An alias or a user id must be text. Put the value in quotes.")
        for value in filter(None, map(str.strip, re.split(r"[;|\n]", str(cell)))):
            if re.fullmatch(r"\d(?:[.,]\d+)?E\+\d+", value, re.I):
                raise BadInputError(
                    "A spreadsheet has rounded a long number in a user id or alias. Save that column as text."
                )
            # "Müller, Ilse" and "Illy, Illa" look alike, and guessing either way leaves or loses data.
            parts = [part.strip() for part in value.split(",")]
            if len(parts) > 1 and not all(re.search(r"[@\d]", part) for part in parts):
                raise BadInputError(
                    "A cell holds a comma, so it could be one name or two. "
                    "Separate aliases with ; or |, and put first names first."
                )
            values += parts
    return values
