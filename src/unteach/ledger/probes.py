"""Seals what a run knows about a subject under that request's own key, so that destroying the key destroys it."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from unteach.core.atomic import staged
from unteach.core.work import Work
from unteach.ledger.keys import Key, Seal, create_key, key_folder

_OWNERS = "requests.txt"


def sealed_work(work: Work, request_ids: Sequence[str]) -> Work:
    """The same folder, unreadable once the key of any of these requests is destroyed."""
    (work.folder / _OWNERS).write_text("\n".join(request_ids), encoding="ascii")
    return Work(work.folder, _joint(request_ids, create=True))


def save_probes(home: Path, request_id: str, text: str) -> None:
    with staged(_file(home, request_id)) as partial:
        partial.write_bytes(_key(request_id, create=True).seal(text, "probes"))


def load_probes(home: Path, request_id: str) -> str | None:
    file = _file(home, request_id)
    if not (file.exists() and _key_file(request_id).exists()):
        return None
    return _key(request_id).unseal(file.read_bytes(), "probes")


def destroy_probes(home: Path, request_id: str) -> None:
    """Destroys the key first, then the sealed probes and the work folders of unfinished runs."""
    _key_file(request_id).unlink(missing_ok=True)
    _file(home, request_id).unlink(missing_ok=True)
    for owners in (home / "work").glob(f"*/{_OWNERS}"):
        if request_id in owners.read_text(encoding="ascii").split():
            shutil.rmtree(owners.parent)


def seal_for_runs(key_ids: Sequence[str], *, create: bool = False) -> Seal | None:
    """The seal for saved runs, which outlive the probes' key. None once any of its keys is destroyed."""
    names = [f"{name}-runs" for name in key_ids]
    return _joint(names, create=create) if create or all(_key_file(name).exists() for name in names) else None


def destroy_runs_key(request_id: str) -> None:
    _key_file(f"{request_id}-runs").unlink(missing_ok=True)


def _joint(names: Sequence[str], *, create: bool) -> Seal:
    return Seal(hashlib.sha256("".join(_key(name, create=create).sign("work") for name in names).encode()).digest())


def _key(request_id: str, *, create: bool = False) -> Key:
    if create:
        create_key(_key_file(request_id))
    return Key(_key_file(request_id), request_id)


def _key_file(request_id: str) -> Path:
    return key_folder() / f"{request_id}.key"


def _file(home: Path, request_id: str) -> Path:
    return home / "probes" / f"{request_id}.sealed"
