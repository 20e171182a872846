"""A run's traces in a file of the user's, so that they can be scored again without asking the agent anything."""

import base64
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from unteach.core.atomic import staged
from unteach.core.errors import BadInputError, error_summary
from unteach.core.record import Record
from unteach.data.rows import json_value, read_text
from unteach.ledger.keys import seal_for_runs
from unteach.ledger.requests import Request
from unteach.report.result import Report

Saved = TypeVar("Saved", bound=Record)


class SavedRun(Record):
    """A report, and the evidence that it was made from. Each target's package defines the shape of its evidence."""

    report: Report
    hearing: Any = None
    """For subjects, an `AuditLog`."""
    grounds: Any = None
    """For a tool, `ToolGrounds`."""


class _File(Record):
    """The file as it is stored: with the run in clear, or encrypted."""

    format_version: Literal[1] = 1
    run: SavedRun | None = None
    sealed: str = ""
    keys: tuple[str, ...] = ()


def save_run(path: Path, run: SavedRun, requests: Sequence[Request | None]) -> None:
    """A run on subjects is encrypted, under a key for each request. Subjects with no request share a new one."""
    file = _File(run=run)
    if run.hearing and not run.report.revealed:
        unrecorded = f"u-{secrets.token_hex(6)}"
        keys = tuple(dict.fromkeys(request.id if request else unrecorded for request in requests))
        seal = seal_for_runs(keys, create=True)
        assert seal is not None
        file = _File(sealed=base64.b64encode(seal.seal(run.model_dump_json(), "run")).decode(), keys=keys)
    with staged(path) as partial:
        partial.touch(0o600)
        partial.write_text(file.model_dump_json(exclude_none=file.run is None), encoding="utf-8")


def read_run(path: Path) -> SavedRun:
    value = json_value(read_text(path), str(path))
    if isinstance(value, dict) and value.get("format_version", 1) != 1:
        raise BadInputError(
            f"The saved run {path} has format_version {value['format_version']!r}; this Unteach reads version 1. "
            "Open it with the version that wrote it."
        )
    try:
        file = _File.model_validate(value)
        if file.run:
            return file.run
        if not file.keys or not all(name.replace("-", "").isalnum() for name in file.keys):
            raise ValueError("it holds no run, plain or encrypted")
        if (seal := seal_for_runs(file.keys)) is None:
            raise BadInputError(
                f"The saved run {path} cannot be opened: its key was shredded, or is on another machine."
            )
        return SavedRun.model_validate_json(seal.unseal(base64.b64decode(file.sealed), "run") or "")
    except (ValidationError, ValueError) as error:
        cause = "it was changed" if isinstance(value, dict) and value.get("sealed") else error_summary(error)
        raise BadInputError(f"{path} is not a run that --save-run wrote: {cause}.") from None


def saved_evidence(kind: type[Saved], value: object, path: Path) -> Saved:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise BadInputError(f"{path} is not a run that --save-run wrote: {error_summary(error)}.") from None
