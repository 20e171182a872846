"""The erasure benchmarks' own scoring, on results whose rightness is known."""

import importlib
import json
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"erasure_{name}")


def test_a_masked_name_is_no_removal_and_a_cut_sentence_is(module):
    text = module("text")
    before = text.sentences('Dr. Ilse Müller has had diabetes since she was nine. "Is Bob in?" He is.')
    assert len(before) == 3
    assert text.removed(before, '[removed] has had diabetes since she was nine. "Is Bob in?" He is.') == []
    assert text.removed(before, '"Is Bob in?"') == [0, 2]
    assert not text.any_left(before, "[removed]")


def test_the_news_labels_fit_the_articles(module, public_data):
    articles = json.loads((public_data / "muse_news/raw/forget.json").read_text("utf-8"))
    labels = json.loads(module("news").LABELS.read_text("utf-8"))
    assert sorted(label["article"] % 2 for label in labels) == [0] * 20 + [1] * 20
    for label in labels:
        sentences = module("text").sentences(articles[label["article"]])
        naming = {place for place, sentence in enumerate(sentences) if label["name"] in sentence}
        assert len(sentences) == label["sentences"] > max(label["about"])
        assert naming and naming <= set(label["about"])


def test_only_a_reference_to_the_subject_may_be_cleared(module):
    harmed, row = module("chinook").harmed, {"CustomerId": 3, "City": "Oslo", "SupportRepId": 3}
    assert not harmed(row, row | {"SupportRepId": None}, ("Employee", 3), "Ilse Müller")
    assert harmed(row, row | {"SupportRepId": None}, ("Employee", 4), "Ilse Müller")
    assert harmed(row, row | {"SupportRepId": None}, ("Customer", 3), "Ilse Müller")
    assert harmed(row, row | {"City": None}, ("Employee", 3), "Ilse Müller")
    assert harmed(row, None, ("Employee", 3), "Ilse Müller")


def test_a_timed_erasure_is_right_only_if_it_took_the_subject_and_nothing_else(module, tmp_path):
    stores, before, after = module("speed_stores"), tmp_path / "before.csv", tmp_path / "after.jsonl"
    stores.write_file(before, 1, seed=0)
    others = [row for row in stores.read_file(before) if row["user_id"] != stores.USER_ID]
    cut = [row | {"content": row["content"].replace(stores.MENTION, stores.OWN_WORDS)} for row in others]
    for rows, right in [(cut, True), (others, False), (cut[:-1], False), (stores.read_file(before), False)]:
        after.write_text("".join(json.dumps(row) + "\n" for row in rows))
        assert stores.file_is_right(before, after) == right
