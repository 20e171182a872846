"""A note beside a ledger's key says which home it serves, so that a lost ledger is never taken for a first use."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from unteach.ledger.keys import key_file, key_folder
from unteach.storage.atomic import write_text

_VERSION = 1


def note_home(home: Path, key: Path) -> None:
    text = json.dumps({"version": _VERSION, "home": str(home.resolve()), "key": str(key.absolute())}) + "\n"
    for note in _notes(home):
        with suppress(OSError):  # the key may be a read-only secret
            if not note.exists() or note.read_bytes() != text.encode():
                note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_text(note, text)
            return


def signs_of_a_ledger(home: Path) -> list[Path]:
    """The files which show that this home had a ledger. With them gone, it starts afresh."""
    signs = [note for note in _notes(home) if os.path.isfile(_read(note).get("key", ""))]  # noqa: PTH113 - never raises
    # A ledger gets its note when it is first opened. Until then, only what its runs left can tell.
    if any((home / "probes").glob("*.sealed")):
        signs.append(home / "probes")
    if any(_read(report).get("requests") for report in (home / "reports").glob("*/report.json")):
        signs.append(home / "reports")
    return signs


def drop_notes_under(folder: Path) -> None:
    """For a scratch folder of Unteach's own, such as the demo's, whose homes are meant to go with it."""
    for place in _note_folders():
        for note in place.glob("*.home"):
            home = Path(_read(note).get("home", ""))
            if home.is_relative_to(folder.resolve()) and not home.exists():
                note.unlink(missing_ok=True)


def _note_folders() -> list[Path]:
    return list(dict.fromkeys([key_file("").parent, key_folder()]))


def _notes(home: Path) -> list[Path]:
    name = hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:16]
    return [folder / f"{name}.home" for folder in _note_folders()]


def _read(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
