"""The ledger's key and each request's own keys. All are kept outside the home, so a copy of it reveals nobody."""

import hashlib
import hmac
import json
import os
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from unteach.core.atomic import staged, write_text
from unteach.core.errors import UnfinishedError
from unteach.core.paths import expanded
from unteach.core.work import WorkFolder

_KEY_BYTES, _NONCE_BYTES, _PADDED_TO = 32, 12, 256
_VERSION = 1
_OWNERS = "requests.txt"


def key_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "unteach" / "keys"


def key_file(ledger_id: str) -> Path:
    if named := os.environ.get("UNTEACH_KEY_FILE"):
        return expanded(named)
    return key_folder() / f"{ledger_id}.key"


def create_key(path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with staged(path, overwrite=False) as partial:
            partial.touch(0o600)
            partial.write_text(secrets.token_hex(_KEY_BYTES) + "\n", encoding="ascii")


class TextCipher:
    """Encrypts and decrypts text with AES-GCM. `unseal` returns None for anything that was altered."""

    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(secret)

    def seal(self, text: str, label: str) -> bytes:
        nonce, plain = secrets.token_bytes(_NONCE_BYTES), text.encode()
        # Padded, since a name's length says something about it.
        return nonce + self._cipher.encrypt(nonce, plain + b" " * (-len(plain) % _PADDED_TO), label.encode())

    def unseal(self, sealed: bytes, label: str) -> str | None:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], label.encode()).decode()
        except (InvalidTag, ValueError, TypeError):
            return None


class LedgerKey(TextCipher):
    """The key in a key file, from which one key for sealing and one for signing are derived."""

    def __init__(self, path: Path, ledger_id: str) -> None:
        try:
            secret = bytes.fromhex(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UnfinishedError(
                f"The ledger's key, {path}, cannot be read: {error.strerror}. Restore it, or name it in "
                "UNTEACH_KEY_FILE."
            ) from None
        except ValueError:
            secret = b""
        if len(secret) != _KEY_BYTES:
            raise UnfinishedError(
                f"The ledger's key file {path} is not a key of {2 * _KEY_BYTES} hex digits. Restore it."
            )
        self._signing = hmac.digest(secret, f"sign {ledger_id}".encode(), "sha256")
        super().__init__(hmac.digest(secret, f"seal {ledger_id}".encode(), "sha256"))

    def sign(self, text: str) -> str:
        return hmac.digest(self._signing, text.encode(), "sha256").hex()


def note_home(home: Path, key: Path) -> None:
    """Notes beside the key that this home has a ledger, so that the ledger's loss can be noticed."""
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
    """Removes the notes of deleted homes under a scratch folder of Unteach's own, such as the demo's."""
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


def sealed_work(work: WorkFolder, request_ids: Sequence[str]) -> WorkFolder:
    """The same folder, unreadable once the key of any of these requests is destroyed."""
    (work.folder / _OWNERS).write_text("\n".join(request_ids), encoding="ascii")
    return WorkFolder(work.folder, _joint(request_ids, create=True))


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


def seal_for_runs(key_ids: Sequence[str], *, create: bool = False) -> TextCipher | None:
    """The seal for saved runs, which outlive the probes' key. None once any of its keys is destroyed."""
    names = [f"{name}-runs" for name in key_ids]
    return _joint(names, create=create) if create or all(_key_file(name).exists() for name in names) else None


def destroy_runs_key(request_id: str) -> None:
    _key_file(f"{request_id}-runs").unlink(missing_ok=True)


def _joint(names: Sequence[str], *, create: bool) -> TextCipher:
    return TextCipher(
        hashlib.sha256("".join(_key(name, create=create).sign("work") for name in names).encode()).digest()
    )


def _key(request_id: str, *, create: bool = False) -> LedgerKey:
    if create:
        create_key(_key_file(request_id))
    return LedgerKey(_key_file(request_id), request_id)


def _key_file(request_id: str) -> Path:
    return key_folder() / f"{request_id}.key"


def _file(home: Path, request_id: str) -> Path:
    return home / "probes" / f"{request_id}.sealed"
