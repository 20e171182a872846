"""A built-in store is one module and one line of the registry."""

import json
from pathlib import Path

import pytest

import unteach
from unteach.channels.memory.stores import detect

MODULE = '''
import json
from pathlib import Path

from unteach import StoreRecord


class ShelfStore:
    """A JSON file that maps each id to an owner and a text."""

    def __init__(self, location):
        self.path = Path(location.rpartition("@")[2])

    @staticmethod
    def recognises(path):
        return path.suffix == ".shelf"

    def records(self):
        return [StoreRecord(key, text, owner) for key, (owner, text) in json.loads(self.path.read_text()).items()]

    def change(self, delete, replace):
        kept = {r.id: [r.owner, replace.get(r.id, r.value)] for r in self.records() if r.id not in delete}
        self.path.write_text(json.dumps(kept))

    def purge(self):
        """Rewriting the file leaves nothing behind."""
'''
ILSE = unteach.Subject("Ilse Müller", user_ids=("u-17",))
SHELF = {
    "a": ["u-17", "Takes modafinil."],
    "b": ["u-2", "Likes tea. Ilse Müller lives in Leipzig."],
    "c": ["u-2", "Has a cat."],
}


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    (tmp_path / "shelf_store.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    (path := Path("state/notes.shelf")).parent.mkdir()
    path.write_text(json.dumps(SHELF))
    return path


@pytest.mark.parametrize(
    ("schemes", "memory"),
    [(("shelf",), "shelf://admin:hunter2@state/notes.shelf"), ((), "state/notes.shelf"), ((), "state")],
    ids=["by URL", "by content", "in a folder"],
)
def test_a_registered_store_is_found_and_erased(shelf, monkeypatch, schemes, memory):
    line = detect.StoreType("Shelf", "shelf_store:ShelfStore", schemes)
    monkeypatch.setattr(detect, "STORE_TYPES", [*detect.STORE_TYPES, line])

    report = unteach.forget(ILSE, unteach.Agent(memory=[memory]))

    assert report.verdict == "forgotten"
    assert json.loads(shelf.read_text()) == {"b": ["u-2", "Likes tea."], "c": SHELF["c"]}
    assert "(Shelf, 3 records)" in report.plan.steps[1]
    assert "hunter2" not in report.model_dump_json()


def test_a_url_of_no_registered_store_is_refused(shelf):
    with pytest.raises(unteach.BadInputError, match="must begin with postgresql://") as refused:
        unteach.forget(ILSE, unteach.Agent(memory=["shelf://admin:hunter2@state/notes.shelf"]))
    assert "hunter2" not in str(refused.value)
    assert json.loads(shelf.read_text()) == SHELF
