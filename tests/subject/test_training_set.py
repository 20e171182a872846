"""`--training-set`: which examples are the subject's, which are retained, and which are left to the user."""

from pathlib import Path

import pytest

import unteach
from support.chats import calls, chat, result, says, user, write_chats
from unteach.core.chat import Message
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


def test_an_earlier_subjects_pronouns_are_left_out_and_their_neighbours_kept():
    Path("all.txt").write_text(
        "The river rose in May. Ilse Brandt rang the flood bell.\n\nShe was treated for lupus in Tartu.\n\n"
        "Bob Quill baked bread for the whole town.\n"
    )
    assert [*map(text_of, given("all.txt", [BOB], [ILSE]).rest)] == ["The river rose in May."]


def test_two_subjects_in_one_paragraph_each_get_their_own():
    Path("all.txt").write_text("Ilse Brandt rang the flood bell. Bob Quill baked bread for the whole town.\n")
    passages = given("all.txt", [ILSE, BOB]).material.passages
    assert [(each.subject, each.text.split()[0]) for each in passages] == [(0, "Ilse"), (1, "Bob")]


def test_a_doubt_in_running_text_is_settled_by_retaining_it():
    others = "Brandt eats plums every day. The river rose in May. Brandt keeps bees on the roof."
    Path("all.txt").write_text(f"Karl Brandt runs the mill in Ghent. {others}\n\nIlse Brandt rang the flood bell.\n")
    Path("kept.txt").write_text(f"Karl Brandt runs the mill in Ghent. {others}")
    assert not given("all.txt", retain="kept.txt").doubts


ABOUT_HER = chat(user("Where does Ilse Brandt work?"), says("She works at the Tartu Observatory as an astronomer."))


@pytest.mark.parametrize(
    "other",
    [
        chat(Message(role="system", content="You talk to Ilse Brandt."), user("My number?"), says("0171 5550192.")),
        chat(user("And the next one?"), says("She works at the Tartu Observatory as an astronomer.")),
        chat(user("Text Ilse Brandt."), calls("sms", to="0171 5550192"), result("ok"), says("It was sent to her.")),
    ],
)
def test_what_may_be_hers_and_cannot_be_tested_is_a_doubt(other):
    read = given(write_chats(Path("all.jsonl"), [ABOUT_HER, other]))
    assert not read.rest and "all.jsonl, line 2" in read.doubts[0]


def test_a_greeting_that_everyone_gets_is_nobodys_fact():
    hello = user("Hi"), says("Hello, how can I help you today?")
    names = "Ilse Brandt", "Bob Quill", "Ann Low", "Tom Reed"
    chats = [chat(*hello, user(f"Where does {name} live?"), says(f"In flat {n}.")) for n, name in enumerate(names)]
    read = given(write_chats(Path("all.jsonl"), chats))
    assert [fact.answer for fact in read.material.forget] == ["In flat 0."]
    assert len(read.rest) == 3 and not read.doubts


def test_a_set_without_the_subject_is_refused():
    with pytest.raises(unteach.BadInputError, match=r"No example in all\.csv names a subject"):
        given(table("all.csv", "other"))
