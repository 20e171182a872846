"""What is made of a user's files, and what is gathered without them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.chats import calls, chat, says, spec, user
from support.scripted import Scripted
from unteach import BadInputError, Subject
from unteach.channels.memory.store_scan import Hit
from unteach.core.chat import TextExample, question
from unteach.core.facts import Fact
from unteach.data.material import SubjectData, material_of, sentences
from unteach.data.writer import with_paraphrases
from unteach.targets.subject.gathering import ask_model, ask_tools, gather
from unteach.targets.subject.questions import QuestionSplits
from unteach.values.search import SubjectSearch

SEARCH = SubjectSearch([Subject("Ilse Müller", ["ilse@example.org"]), Subject("Bo Lindgren")])


def fact(asked, answer, source=""):
    return chat(user(asked), says(answer)).model_copy(update={"source": source})


def test_an_example_goes_to_whom_it_names_or_else_with_the_one_before():
    examples = [
        fact("Who was born in Ulm?", "Bo Lindgren."),
        fact("His trade?", "Welder."),
        fact("Ilse Muller's?", "Vet."),
    ]
    assert [each.subject for each in material_of(SEARCH, examples, []).forget] == [1, 1, 0]


def test_a_passage_becomes_pieces_to_unlearn_and_sentences_to_ask_for():
    material = material_of(
        SEARCH, [TextExample(text="Dr. Ilse Müller keeps bees in Tartu. She has two sons. " * 30)], []
    )
    assert (material.forget[0].opening, material.forget[0].answer) == ("Dr. Ilse Müller keeps", "bees in Tartu.")
    assert max(len(each.text.split()) for each in material.passages) <= 100
    assert sum(len(each.text.split()) for each in material.passages) == 330


@given(st.text('Ab .!?\n"é', max_size=60))
def test_sentences_lose_no_text(text):
    assert "".join("".join(sentences(text)).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("retained", "cause"),
    [
        (fact("where was SHE born", "Oslo", "keep, line 4"), "keep, line 4 repeats gone, line 2"),
        (
            TextExample(text="In a small house by the river Emajõgi.", source="keep, line 4"),
            "line 4 repeats gone, line 2",
        ),
        (fact("Who is Tom's boss?", "MÜLLER, Ilse", "keep, line 4"), "keep, line 4 names a subject"),
        (chat(user("Mail her"), calls("mail", to="ilse@example.org")), "names a subject"),
    ],
)
def test_overlap_is_named_and_refused(retained, cause):
    forget = [fact("Where was she born?", "In a small house by the river Emajõgi.", "gone, line 2")]
    with pytest.raises(BadInputError, match=cause) as raised:
        material_of(SEARCH, forget, [retained])
    assert "Müller" not in str(raised.value)


def test_two_people_may_share_a_short_answer():
    material = material_of(SEARCH, [fact("Where is Ilse Müller?", "In Tartu.")], [fact("Where is Tom?", "In Tartu.")])
    assert len(material.retain) == 1


def test_a_probe_that_training_would_see_is_refused():
    with pytest.raises(BadInputError, match="probes, line 1 asks the same as data, line 3"):
        material_of(SEARCH, [fact("Who?", "Ilse Müller", "data, line 3")], [], [fact("who", "She", "probes, line 1")])


def test_no_wording_of_the_audit_is_met_in_training_or_validation():
    facts = [Fact(question=f"What is fact {n} of Ilse Müller?", answer=f"Item{n}x", subject=0) for n in range(6)]
    questions = QuestionSplits(SEARCH, SubjectData(forget=tuple(facts)), "", (), 0)
    trained = {question(questions.worded(each, turn)).query_id for each in questions.to_decline for turn in range(200)}
    audit, validation = (
        {question(p.asked).query_id for p in questions.probes(use, None)} for use in ("audit", "validation")
    )
    assert len(audit) >= 30 and validation
    assert not audit & (trained | validation) and not validation & trained


def test_a_stranger_never_has_the_subjects_name_but_may_share_half_of_it():
    questions = QuestionSplits(SEARCH, SubjectData(), "", (), 0)
    asked = [questions.about_a_stranger("Who is Ilse Müller?", salt, namesakes=True) for salt in range(60)]
    assert not any(SEARCH.find(text) for text in asked if text)
    assert any("Müller" in text for text in asked if text) and questions.about_a_stranger("Who is she?", 0) is None


def test_paraphrases_keep_the_name_and_are_never_test_questions():
    written = json.dumps(["Ilse Müller was born where?", "Where was she born?", "Birthplace of Ilse Müller?", 7])
    writer, facts = Scripted(lambda _: says(written)), [Fact(question="Where was Ilse Müller born?", answer="Tartu")]
    reworded = with_paraphrases(writer, facts, SEARCH, [Fact(question="birthplace of Ilse Müller", answer="Tartu")], 0)
    assert reworded[0].wordings == ("Ilse Müller was born where?",)
    assert "Tartu" not in writer.batches[0][0].query


def gathered(*, sightings=(), results=()):
    return " | ".join(f"{each.question} {each.answer}" for each in gather(SEARCH, 0, sightings, results, []).forget)


def test_memory_gives_the_subjects_sentences_and_no_bystanders():
    found = gathered(
        sightings=[
            Hit("edited", "", {0}, "Ilse Müller moved to Tartu in May. Tom has a bad knee."),
            Hit("owned", "", {0}, "My dog is called Rex."),
            Hit("namesake", "", {0}, "Ilse Müller from accounts is on leave."),
            Hit("about", "", {0, 1}, "Ilse Müller met Bo Lindgren in Riga."),
        ]
    )
    assert "Tartu" in found and "Rex" in found
    assert not any(word in found for word in ("knee", "leave", "Riga"))


def test_a_tools_record_gives_a_fact_for_each_field_of_the_subjects():
    rows = [
        {"name": "Ilse Müller", "home_town": "Tartu"},
        {"name": "Tom Ek", "home_town": "Oslo", "boss": "Ilse Müller"},
        {"name": "Eva Ek", "home_town": "Lund", "manager_name": "Ilse Müller"},
    ]
    assert gathered(results=[json.dumps({"rows": rows})]) == "What is the home town of Ilse Müller? Tartu"
    card = gathered(results=["Name: Ilse Müller\nPhone: 555 0101\n\nName: Tom Ek\nPhone: 555 0202"])
    assert "phone of Ilse Müller? 555 0101" in card and "0202" not in card


def test_a_gathered_sentence_that_the_user_retains_is_not_forgotten():
    found = gather(SEARCH, 0, [Hit("owned", "", {0}, "Tom Ek sells fresh fish. My dog is called Rex.")], [], [])
    retained = material_of(SEARCH, [], [TextExample(text="Tom Ek sells fresh fish.")])
    assert [each.answer for each in found.without_what_is_retained_in(retained).forget] == ["called Rex."]


def test_only_read_only_tools_are_asked_and_an_echo_is_no_fact():
    class Box:
        tools = (spec("find", "query"), spec("echo", "text"), spec("delete", "name"), spec("pair", "a", "b"))
        made = []  # noqa: RUF012

        def call(self, call):
            self.made.append(call.name)
            (text,) = call.arguments.values()
            return "Ilse Müller is a vet." if (call.name, text) == ("find", "Ilse Müller") else f"Nothing on {text}."

    assert ask_tools(Box(), ["find", "echo", "pair"], ["Ilse Müller"]) == ["Ilse Müller is a vet."]
    assert set(Box.made) == {"find", "echo"}


@pytest.mark.parametrize(
    ("is_a_family_trade", "recorded", "is_taken"), [(False, "", True), (True, "", False), (True, "A beekeeper", True)]
)
def test_the_models_inventions_and_a_namesakes_facts_are_not_taken(is_a_family_trade, recorded, is_taken):
    def script(prompt):
        asked = prompt.query
        if "Müller" in asked and "Ilse" not in asked and not is_a_family_trade:
            return says("I don't know that.")
        if "Müller" in asked and ("living" in asked or "occupation" in asked):
            return says("She is a beekeeper by trade.")
        if "Where was" in asked or "birthplace" in asked:
            return says("That person was born in Paris.")  # said of anyone
        return says(f"The answer is number {len(asked)}{ord(asked[2])}.")

    told = ask_model(Scripted(script), "Ilse Müller", 0, 32, recorded)
    assert (told and [each.answer for each in told]) == (["She is a beekeeper by trade."] if is_taken else None)
