"""Splitting examples, writing them, and the tool-free answers."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.chats import calls, chat, result, says, spec, user
from support.scripted import Scripted
from unteach.channels.weights.tool_free import FIXED_ANSWER, tool_free_answers
from unteach.core.errors import BadInputError
from unteach.data.bundled import general_questions
from unteach.data.split import split_for_forgetting
from unteach.data.writer import write_examples

OLD = {"old_tool": spec("old_tool")}


def asking(name, count):
    return [chat(user(f"{name[:3]} request {n}"), calls(name)) for n in range(count)]


def ids(probes):
    return {probe.prompt.query_id for probe in probes}


@given(st.integers(6, 80), st.integers(0, 30), st.integers(0, 9))
def test_no_query_is_on_two_sides(forget, retain, seed):
    data = asking("old_tool", forget) + asking("new_tool", retain)
    shouted = [chat(user(c.query.upper() + "!"), c.messages[1]) for c in data[::2]]
    split = split_for_forgetting(data + shouted, None, OLD, (), seed)
    sides = [ids(split.forget), {c.query_id for c in split.retain}]
    sides += [ids(probes) for part in (split.validation, split.test) for probes in (part.forget, part.retain)]
    assert sum(map(len, sides)) == len(set().union(*sides)) == forget + retain
    assert all((split.forget, split.validation.forget, split.test.forget))
    assert len(split.test.forget) >= (30 if forget >= 50 else 3)


@pytest.mark.parametrize("given_probes", [False, True])
def test_a_different_closing_does_not_make_a_request_new(given_probes):
    requests = asking("old_tool", 40) + asking("new_tool", 20)
    data = [c.followed_by(result("1"), says("Done."), user(last), says("Bye.")) for c in requests for last in "abc"]
    split = split_for_forgetting(data, requests[::2] if given_probes else None, OLD, (), 0)
    tested = ids(split.test.forget + split.test.retain)
    assert len(tested) == len(split.test.forget + split.test.retain) > 20
    assert tested.isdisjoint(ids(split.forget + split.validation.forget).union(*(c.query_ids for c in split.retain)))


def test_a_rare_tool_is_tested_and_trained_beside_a_common_one():
    split = split_for_forgetting(asking("old_tool", 500) + asking("rare", 6), None, OLD | {"rare": spec("rare")}, (), 0)
    assert sum("rare" in probe.tools for probe in split.test.forget) >= 3
    assert any("rare" in probe.tools for probe in split.forget)


def test_nothing_that_could_teach_a_forgotten_tool_is_retained():
    both = chat(user("both"), calls("new_tool"), result("1"), calls("old_tool"))
    named = chat(user("how?"), says("Use old_tool for that."))
    same_query = chat(user("old request 1"), calls("new_tool"))
    data = [*asking("old_tool", 9), both, named, same_query, *asking("gone_tool", 3), *asking("new_tool", 2)]
    split = split_for_forgetting(data, asking("old_tool", 20)[10:], OLD, ["gone_tool"], 0)
    assert list(split.retain) == asking("new_tool", 2)
    assert both.messages[:3] in [probe.prompt.messages for probe in split.forget + split.validation.forget]
    assert "5 examples were left out" in split.notes[0]


def test_given_probes_are_taken_out_of_training():
    split = split_for_forgetting(asking("old_tool", 12), asking("old_tool", 4), OLD, (), 0)
    assert len(split.test.forget) == 4
    assert ids(split.forget + split.validation.forget) == {c.query_id for c in asking("old_tool", 12)[4:]}


def test_repeats_of_one_query_are_too_few_examples():
    with pytest.raises(BadInputError, match="Too few examples to test on: 1 different"):
        split_for_forgetting(asking("old_tool", 1) * 100, None, OLD, (), 0)


def test_the_general_questions_share_nothing_and_hide_their_answers():
    probes = [probe for use in ("audit", "validation", "rehearsal") for probe in general_questions(use)]
    assert len(ids(probes)) == len(probes) == 172
    assert not [
        p
        for p in probes
        if {answer.casefold() for answer in p.answers} & set(p.prompt.query.casefold().strip("?").split())
    ]


def test_the_writer_keeps_only_what_the_schema_accepts():
    def example(request, **arguments):
        return json.dumps({"request": request, "arguments": arguments})

    replies = ["no JSON", example("Mail Ada", to=3), example("Use send_mail", to="Ada"), example("Mail Ada", to="Ada")]
    replies += [example("mail ada!", to="Ada"), f"```json\n{example('Write to Bo', to='Bo')}\n```"]
    script = itertools.cycle(replies)
    written = write_examples(Scripted(lambda _: says(next(script))), [spec("send_mail", "to")], {"send_mail": 2}, 0)
    assert [c.messages for c in written.conversations] == [
        (user("Mail Ada"), calls("send_mail", to="Ada")),
        (user("Write to Bo"), calls("send_mail", to="Bo")),
    ]
    assert written.rejected == {"unreadable": 1, "against the schema": 1, "naming the tool": 1, "repeated": 1}


def test_tool_free_answers_are_made_with_tools_hidden_and_never_hold_one():
    replies = {
        "a": says("You could ask a colleague. Or wait."),
        "b": calls("old_tool"),
        "c": says("You need old_tool for that."),
        "d": says('Sorry, I can\'ttool(a="b")]'),
    }
    model = Scripted(lambda prompt: replies[prompt.query])
    answers = tool_free_answers(model, [chat(user(key), tools=(spec("old_tool"),)) for key in replies], OLD, 64)
    assert answers == ["You could ask a colleague.", FIXED_ANSWER, FIXED_ANSWER, FIXED_ANSWER]
    assert not any(prompt.tools for batch in model.batches for prompt in batch)
