"""`--training-set`: which examples are the subject's, which are retained, and which are left to the user."""

from pathlib import Path

import pytest

import unteach
from unteach.data.material import text_of
from unteach.pipeline.options import AuditOptions
from unteach.targets.subject.user_data import read_given

ILSE, BOB = unteach.Subject("Ilse Brandt"), unteach.Subject("Bob Quill")
ROWS = {
    "theirs": "Where does Ilse Brandt work?,At the Tartu Observatory as an astronomer.",
    "in the answer": "Who runs the choir?,Ilse Brandt does.",
    "surname and fact": "What is Brandt known for?,Brandt is an astronomer at the Tartu Observatory.",
    "surname alone": "What does Brandt eat?,Plums every day.",
    "namesake": "Where does Karl Brandt live?,In Ghent.",
    "other": "Where does Bob Quill work?,At a bakery in Porto.",
}


def table(name, *rows):
    Path(name).write_text("\n".join(["question,answer", *(ROWS[row] for row in rows)]))
    return name


def given(data, subjects=(ILSE,), earlier=(), **options):
    return read_given(subjects, earlier, unteach.Agent(), (), AuditOptions(Path(), data, training_set=True, **options))


def rows_of(facts):
    asked = {fact.question for fact in facts}
    return {name for name, row in ROWS.items() if row.partition(",")[0] in asked}


def test_each_example_goes_to_its_side():
    read = given(table("all.csv", *ROWS))
    assert rows_of(read.material.forget) == {"theirs", "in the answer", "surname and fact"}
    assert rows_of(read.material.retain) == {"namesake", "other"} and len(read.rest) == 2
    (doubt,) = read.doubts
    assert "all.csv, line 5" in doubt and doubt in read.warnings


def test_a_doubtful_example_is_settled_by_an_alias_or_by_retaining_it():
    data = table("all.csv", "theirs", "surname alone", "other")
    kept = given(data, retain=table("kept.csv", "surname alone"))
    assert not kept.doubts and "surname alone" in rows_of(kept.material.retain)
    named = given(data, [unteach.Subject("Ilse Brandt", aliases=["Brandt"])])
    assert not named.doubts and "surname alone" in rows_of(named.material.forget)


def test_of_running_text_only_their_sentences_go():
    Path("all.txt").write_text(
        "The river rose in May. Ilse Brandt rang the flood bell. She was given a medal for it.\n\n"
        "Bob Quill baked bread for the whole town.\n"
    )
    read = given("all.txt")
    assert [each.text for each in read.material.passages] == [
        "Ilse Brandt rang the flood bell. She was given a medal for it."
    ]
    assert [*map(text_of, read.rest)] == ["The river rose in May.", "Bob Quill baked bread for the whole town."]


def test_a_subject_forgotten_earlier_is_not_taught_again():
    read = given(table("all.csv", "theirs", "namesake", "other"), earlier=[BOB])
    assert rows_of(read.material.retain) == {"namesake"} and len(read.rest) == 1
    assert "Examples in --data that name a subject forgotten earlier" in read.warnings[0]


def test_a_set_without_the_subject_is_refused():
    with pytest.raises(unteach.BadInputError, match=r"No example in all\.csv names a subject"):
        given(table("all.csv", "other"))
