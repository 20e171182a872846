"""A ledger that is gone is never taken for a first use."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import unteach
from support.guards import record
from support.stores import ILSE, forget
from unteach.ledger.keys import drop_notes_under, key_folder

LEDGER = Path(".unteach/ledger.sqlite")
LOSSES = {
    "deleted": LEDGER.unlink,
    "emptied": lambda: LEDGER.write_bytes(b""),
    "home": lambda: shutil.rmtree(".unteach"),
}


@pytest.fixture(autouse=True)
def _own_keys(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    Path("notes.md").write_text("Carl Ott sings.\n")


def start_afresh():
    with pytest.raises(unteach.UnfinishedError, match="Restore it") as caught:
        record(ILSE)
    for path in map(Path, re.search(r"delete (.*)\.$", str(caught.value))[1].split(" and ")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert record(ILSE) == [request.id for request in unteach.Ledger().requests()]


@pytest.mark.parametrize("named_key", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_command_refuses_and_says_how_to_start_afresh(cli, monkeypatch, loss, named_key):
    if named_key:
        monkeypatch.setenv("UNTEACH_KEY_FILE", "secrets/key")
    record(ILSE)
    LOSSES[loss]()
    for command in (
        ["forget", "subject", "Carl Ott", "--memory", "notes.md", "--yes"],
        ["scan", "subject", "Carl Ott", "--memory", "notes.md"],
        ["requests", "verify"],
        ["requests", "list"],
    ):
        done = cli(*command)
        assert (done.exit_code, "there was one" in " ".join(done.output.split())) == (4, True), command
    assert Path("notes.md").read_text() == "Carl Ott sings.\n"
    start_afresh()


@pytest.mark.parametrize("sign", ["opened since", "reports", "empty file"])
def test_a_ledger_from_before_the_notes_is_missed_too(sign):
    forget("notes.md") if sign == "reports" else record(ILSE)
    next(key_folder().glob("*.home")).unlink()
    if sign == "opened since":
        unteach.Ledger().requests()
    LOSSES["emptied" if sign == "empty file" else "deleted"]()
    start_afresh()


def test_a_path_may_be_used_again_once_the_key_is_gone_too():
    record(ILSE)
    shutil.rmtree(".unteach")
    next(key_folder().glob("*.key")).unlink()
    assert record(ILSE) == [request.id for request in unteach.Ledger().requests()]


def test_a_scratch_folder_may_be_made_again():
    for home in ("demo/trial", ".unteach"):
        record(ILSE, home=home)
        shutil.rmtree(home)
    drop_notes_under(Path("demo"))
    assert record(ILSE, home="demo/trial")
    start_afresh()


def test_first_runs_at_once_share_one_ledger(monkeypatch):
    monkeypatch.setattr("unteach.core.limits.LOCK_WAIT_SECONDS", 30)
    monkeypatch.setenv("UNTEACH_KEY_FILE", "secrets/key")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(record, [unteach.Subject(f"Carl Ott{letter}") for letter in "abcdef"]))
    assert (len(unteach.Ledger().requests()), unteach.Ledger().verify()) == (6, [])
