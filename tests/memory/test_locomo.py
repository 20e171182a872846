"""LoCoMo (Maharana et al. 2024) as an agent's memory: seven long conversations, with observations and summaries."""

import json
import re
from contextlib import closing

import pytest
from langgraph.store.sqlite import SqliteStore

import unteach
from support.stores import connect, forget, snapshot


@pytest.fixture
def samples(public_data):
    return json.loads((public_data / "locomo/locomo10.json").read_text(encoding="utf-8"))


def items(samples):
    for sample in samples:
        name = sample["sample_id"]
        for turn in (turn for value in sample["conversation"].values() if isinstance(value, list) for turn in value):
            yield ("turns", f"{name}-{turn['speaker'][::-1]}"), turn["dia_id"], turn
        for session, speakers in sample["observation"].items():
            for speaker, facts in speakers.items():
                yield ("facts", f"{name}-{speaker[::-1]}"), session, {"facts": [fact for fact, *_ in facts]}
        for session, text in sample["session_summary"].items():
            yield ("summaries", name), session, {"text": text}


@pytest.fixture
def store(samples):
    with closing(connect("memory.db", isolation_level=None)) as connection:
        (opened := SqliteStore(connection)).setup()
        connection.execute("PRAGMA synchronous = OFF")
        for item in items(samples):
            opened.put(*item)
        yield lambda: {(item.namespace, item.key): item.value for item in opened.search((), limit=99_999)}


def naming_melanie(place):
    return [name for raw in snapshot(place).values() for name in re.findall(rb"(?i)melanie|(?<=[ \"])Mel\b", raw)]


def assert_one_conversation_is_open(report):
    """The other speaker's turns may repeat what the subject said."""
    assert report.verdict == "inconclusive"
    assert [item.kind for item in report.open_items if item.kind != "text"] == ["conversation"]


def test_nothing_that_names_melanie_is_left_in_a_store(store):
    before = store()
    assert len(naming_melanie("memory.db")) > 400
    assert_one_conversation_is_open(forget(subject=unteach.Subject("Melanie", "Mel")))
    assert naming_melanie("memory.db") == []
    after = store()
    silent = {key: value for key, value in before.items() if not re.search(r"(?i)\bmel(anie)?\b", json.dumps(value))}
    assert silent.items() <= after.items() and len(silent) > 4000
    assert not [namespace for namespace, _ in after if namespace[1] == "conv-26-einaleM"]
    greeting = ("turns", "conv-26-eniloraC"), "D1:1"
    assert after[greeting]["text"] == before[greeting]["text"].replace("Mel", "[removed]")


def test_nothing_that_names_melanie_is_left_in_the_file_itself(samples, tmp_path):
    (path := tmp_path / "locomo.json").write_text(json.dumps(samples, indent=2))
    report = forget(path, subject=unteach.Subject("Melanie", "Mel"))
    first, *rest = json.loads(path.read_text())
    assert (naming_melanie(path), rest) == ([], samples[1:])
    carolines = [turn for turn in samples[0]["conversation"]["session_1"] if turn["speaker"] == "Caroline"]
    masked = [turn | {"text": re.sub(r"\bMel(anie)?\b", "[removed]", turn["text"])} for turn in carolines]
    assert first["conversation"]["session_1"] == masked != carolines
    assert_one_conversation_is_open(report)


def test_one_john_goes_by_owner_and_the_other_is_untouched(store):
    before = store()
    assert forget(subject=unteach.Subject("John", user_ids="conv-41-nhoJ")).verdict == "forgotten"
    assert store() == {key: value for key, value in before.items() if key[0][1] != "conv-41-nhoJ"} != before
    assert sum(key[0][1] == "conv-43-nhoJ" for key in store()) > 300
