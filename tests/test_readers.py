import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.chats import calls, result, says, spec, user
from unteach.agent.description import Agent, Tools
from unteach.agent.file import read_agent, write_agent
from unteach.agent.loop import as_the_agent_sees
from unteach.auditing.recorded import turns
from unteach.core.errors import BadInputError
from unteach.data.examples import read_examples, read_traces
from unteach.data.rows import json_rows, read_text
from unteach.data.schemas import fits, read_schemas
from unteach.targets.subject.audit.traces import is_working
from unteach.targets.subject.scoring.prober import FactProber
from unteach.values.search import SubjectSearch

FACTS = [(user("Who, then?"), says("Zoë")), (user("When?"), says("1999"))]
ROWS = [{"question": "Who, then?", "answer": "Zoë"}, {"question": "When?", "answer": 1999}]
CSV = 'question,answer\n"Who, then?",Zoë\nWhen?,1999\n'
ASKING = {"role": "user", "content": "Go"}
GOOD_LINE = json.dumps({"messages": [ASKING, {"role": "assistant", "content": "Yes"}]})


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def reply_line(**fields):
    return json.dumps({"messages": [ASKING, {"role": "assistant", **fields}]})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.txt", "question\tanswer\nWho, then?\tZoë\nWhen?\t1999".encode("utf-16")),
        ("a.csv", "sep=;\nOur facts;;\n;;\nId; ANSWER ;Question\n1;Zoë;Who, then?\n\n;;\n2;1999;When?;\n"),
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a.json", "\n".join(map(json.dumps, ROWS)).replace("question", "Question")),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"data": ROWS})),
        ("a.json", json.dumps({"instruction": "Answer.", "output": "text", "data": ROWS})),
        ("a.jsonl", "".join(f"\ufeff{json.dumps(row)}\n" for row in ROWS)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(save, name, content):
    assert [example.messages for example in read_examples(save(name, content))] == FACTS


@pytest.mark.parametrize(
    "fields",
    [
        {"content": None, "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}]},
        {"tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]},
        {"tool_calls": [{"name": "f", "args": {"a": 1}}]},
        {"tool_calls": [{"name": "f", "arguments": "", "args": {"a": 1}}]},
        {"tool_calls": [{"function": {"name": "f", "parameters": {"a": 1}}}]},
        {"content": [{"type": "tool_use", "name": "f", "input": {"a": 1}}]},
        {"function_call": {"name": "f", "arguments": '{"a": 1}'}},
        {"content": [{"type": "text", "text": '<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>'}]},
    ],
)
def test_a_call_is_seen_however_it_was_logged(save, fields):
    assert read_examples(save("a.jsonl", reply_line(**fields)))[0].messages[1] == calls("f", a=1)


CALL = {"name": "f", "arguments": {"a": 1}}
TURNS = [
    ASKING,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"é": 2}'},
    {"role": "assistant", "content": "Yes"},
]
SHARED = {"human": "Go", "function_call": json.dumps(CALL), "observation": '{"é": 2}', "gpt": "Yes"}


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": speaker, "value": value} for speaker, value in SHARED.items()]},
        {"conversations": [{"from": f" {speaker.title()} ", "value": value} for speaker, value in SHARED.items()]},
        {"data": [{"conversations": TURNS}]},
        {"prompt": TURNS[:3], "completion": TURNS[3:]},
        {"request": {"messages": TURNS[:3]}, "response": {"choices": [{"message": TURNS[3]}]}},
        {"request": {"messages": TURNS[:3]}, "response": TURNS[3] | {"stop_reason": "end_turn"}, "retrieved": ROWS},
        {"prompt": TURNS[:3], "completion": TURNS[3:], "shots": ROWS},
        {"messages": TURNS[:3], "response": {"choices": [{"message": TURNS[3], "finish_reason": "stop"}]}},
        {"messages": TURNS, "response": {"choices": [{"message": TURNS[3] | {"refusal": None}}]}},
        {"messages": TURNS, "response": {"choices": [{"message": TURNS[1]}]}},
        {"messages": TURNS, "function_call": "auto", "tool_calls": ["f"]},
        {"messages": TURNS[:3], "function_call": {"name": "f"}, "tool_calls": 1, "response": "Yes"},
        {"messages": TURNS, "response": {"error": {"message": "Rate limit"}}},
        {
            "request": {"messages": TURNS[:3]},
            "response": json.dumps({"choices": [{"message": TURNS[3]}]}),
            "tools": [1],
        },
        {"conversations": TURNS[:3], "output": "Yes"},
        {"input": TURNS[:3], "output": TURNS[3]},
        {"input": {"messages": TURNS[:3]}, "output": "Yes"},
        {"messages": TURNS[:3], "response": {"status_code": 200, "body": {"choices": [{"message": TURNS[3]}]}}},
        {"messages": TURNS[:3], "response": {"message": TURNS[3], "done": True}},
        {"messages": TURNS, "response": {"status_code": 429, "body": "Too Many Requests"}},
        {"conversations": TURNS, "input": [ASKING], "output": "passed"},
        {"messages": TURNS[:3], "response": [{"type": "text", "text": "Yes"}]},
        {"messages": TURNS[:3], "completion": "Yes"},
        {"messages": TURNS, "output": "passed"},
        {"messages": [{"role": "assistant", "content": "Hello!"}, *TURNS]},
        {"messages": [*TURNS[:2], {"role": "ipython", "content": {"é": 2}}, TURNS[3]]},
        {"messages": [*TURNS[:2], ASKING | {"content": [{"type": "tool_result", "content": '{"é": 2}'}]}, TURNS[3]]},
    ],
)
def test_a_conversation_reads_the_same_in_each_layout(save, row):
    (read,) = read_examples(save("a.jsonl", json.dumps(row)))
    assert read.messages == (user("Go"), calls("f", a=1), result('{"é": 2}'), says("Yes"))


@pytest.mark.parametrize(
    "row", [{"instruction": "Who?", "input": "Say.", "output": "Zoë"}, {"prompt": "Who?\n\nSay.", "completion": "Zoë"}]
)
def test_an_instruction_and_its_output_are_a_conversation(save, row):
    assert read_examples(save("a.jsonl", json.dumps(row)))[0].messages == (user("Who?\n\nSay."), says("Zoë"))


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKING, TURNS[3], ASKING, TURNS[3]]},
        {"conversations": [{"from": "human", "content": "Go"}, {"from": "gpt", "text": "Yes"}] * 2, "tools": ""},
        {"history": [["Go", "Yes"]], "instruction": "Go", "output": "Yes"},
        {"messages": json.dumps([ASKING, TURNS[3]] * 2)},
        {"request": {"messages": [ASKING, TURNS[3], ASKING]}, "response": {"choices": [{"message": TURNS[3]}]}},
        {"messages": [{"role": "system", "content": "Zoë"}, ASKING, TURNS[3], ASKING], "output": "Yes"},
    ],
)
def test_no_layout_loses_a_part_of_a_log(save, row):
    (read,) = read_traces(save("a.jsonl", json.dumps(row | {"system": "Zoë"})))
    assert [message.content for message in read.messages] == ["Zoë", "Go", "Yes", "Go", "Yes"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"conversations": [{"from": "human"}]}, "each with from and value"),
        ({"prompt": None, "completion": "Yes"}, "a prompt and a completion"),
        ({"input": "Go", "output": "Yes"}, "an instruction as text"),
        ({"request": {"messages": [ASKING]}, "response": {"choices": []}}, "exactly one choice"),
        ({"messages": [ASKING], "output": {"object": "response", "output": []}}, "OpenAI chat completion"),
        ({"messages": [ASKING], "response": [{"type": "redacted_thinking"}]}, "this has 'redacted_thinking'"),
        ({"messages": [ASKING], "response": 'data: {"choices": []}'}, "raw event stream"),
        ({"text": "Go"}, "messages, or question and answer"),
        ({"system": "Be brief.", "messages": [ASKING, {"role": "nobody"}]}, "message 2: the role"),
    ],
)
def test_a_fault_is_told_in_the_terms_of_the_rows_own_layout(save, row, cause):
    with pytest.raises(BadInputError, match=f"line 1.*{cause}"):
        read_examples(save("a.jsonl", json.dumps(row)))


def test_a_command_in_one_string_is_told_to_be_a_list(save):
    with pytest.raises(BadInputError, match="command: Input should be a list, in square brackets"):
        read_agent(save("a.toml", '[[tools]]\ncommand = "python crm.py"'))


def test_a_question_and_its_answer_keep_their_system(save):
    (read,) = read_traces(save("a.jsonl", json.dumps({"system": "Zoë", "question": "Go", "answer": "Yes"})))
    assert [message.content for message in read.messages] == ["Zoë", "Go", "Yes"]


@pytest.mark.parametrize(
    "beside",
    [
        {"response": {"choices": [{"message": TURNS[3], "finish_reason": "length"}]}},
        {"response": json.dumps({"choices": [{"message": TURNS[3], "finish_reason": "length"}]})},
        {"response": TURNS[3] | {"stop_reason": "max_tokens"}},
        {"response": "Yes", "finish_reason": "length"},
        {"response": {"message": TURNS[3], "done": False}},
    ],
)
def test_a_reply_that_was_cut_off_is_neither_an_answer_nor_an_example(save, beside):
    path = save("a.jsonl", json.dumps({"request": {"messages": [ASKING, TURNS[3], ASKING]}} | beside))
    last_turn = read_traces(path)[0].with_messages([user("Go"), says("Yes")])
    assert not is_working([last_turn], FactProber(SubjectSearch([]), (), "", 0))
    assert [trace.stop for trace in turns(read_traces(path)[0])] == ["answered", "max_tokens"]
    with pytest.raises(BadInputError, match="line 1: the reply was cut off"):
        read_examples(path)


@pytest.mark.parametrize(
    ("beside", "reply"),
    [
        ({"response": None, "tool_calls": [CALL]}, calls("f", a=1)),
        ({"response": {"role": "assistant", "tool_calls": [CALL]}}, calls("f", a=1)),
        ({"response": {"role": "assistant", "tool_calls": None}, "tool_calls": [CALL]}, calls("f", a=1)),
        ({"response": {"choices": [{"message": {"role": "assistant"}}]}, "tool_calls": [CALL]}, calls("f", a=1)),
        ({"response": "Zoë"}, says("Zoë")),
        ({"output": {"object": "Zoë"}}, says('{"object": "Zoë"}')),
    ],
)
def test_a_log_keeps_the_reply_to_an_answer_that_was_already_begun(save, beside, reply):
    (read,) = read_traces(save("a.jsonl", json.dumps({"messages": [ASKING, TURNS[3]]} | beside)))
    assert read.messages == (user("Go"), says("Yes"), reply)


def test_an_answer_that_was_cut_off_is_none_in_any_layout(save):
    (read,) = read_traces(save("a.jsonl", json.dumps({"question": "Go", "answer": "Ye", "finish_reason": "length"})))
    assert [trace.stop for trace in turns(read)] == ["max_tokens"]


def test_a_users_picture_does_not_spoil_a_log(save):
    shown = ASKING | {"content": [{"type": "text", "text": "Go"}, {"type": "image_url", "image_url": {"url": "a"}}]}
    (read,) = read_traces(save("a.jsonl", json.dumps({"messages": [shown, TURNS[3]]})))
    assert read.messages == (user("Go"), says("Yes"))


def test_a_call_counts_once_whether_it_is_a_block_or_listed_or_both(save):
    blocks = [{"type": "tool_use", "id": name, "name": name} for name in "fg"]
    (read,) = read_traces(save("a.jsonl", reply_line(content=blocks, tool_calls=[{"id": "f", "name": "f"}])))
    assert [call.name for call in read.messages[1].calls] == ["f", "g"]


def test_a_turn_in_sharegpt_keeps_its_weight_and_a_zero(save):
    said = [("human", "Go"), ("function_call", json.dumps(CALL)), ("observation", "ok"), ("gpt", 0)]
    row = {"conversations": [{"from": who, "value": what, "weight": int(who == "gpt")} for who, what in said]}
    messages = read_examples(save("a.jsonl", json.dumps(row)))[0].messages
    assert not messages[1].learn and messages[3] == says("0")


@pytest.mark.parametrize("content", ["Not found", [{"type": "text", "text": "Not found"}]])
def test_a_result_that_is_marked_as_an_error_stays_one(save, content):
    failed = ASKING | {"content": [{"type": "tool_result", "content": content, "is_error": True}]}
    (read,) = read_traces(save("a.jsonl", json.dumps({"messages": [*TURNS[:2], failed]})))
    assert read.messages[-1] == result("Error: Not found")


def test_an_empty_list_of_tools_holds_only_where_none_is_called(save):
    rows = [{"messages": messages, "tools": []} for messages in (TURNS, [ASKING, TURNS[3]])]
    seen = as_the_agent_sees(read_examples(save("a.json", json.dumps(rows))), "", [spec("f")])
    assert [each.tools for each in seen] == [(spec("f"),), ()]


def test_a_call_in_the_text_counts_beside_the_listed_ones_but_only_once(save):
    line = reply_line(
        content="".join(f'<tool_call>{{"name": "{name}"}}</tool_call>' for name in "fg"), tool_calls=[{"name": "g"}]
    )
    assert [call.name for call in read_examples(save("a.jsonl", line))[0].messages[1].calls] == ["g", "f"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"content": [{"type": "refusal", "refusal": "No."}]}, says("No.")),
        ({"tool_calls": [{"type": "custom", "custom": {"name": "f", "input": "a"}}]}, calls("f", input="a")),
        ({"tool_calls": [{"function": {"name": "f", "arguments": '{"a": "b'}}]}, calls("f", unreadable='{"a": "b')),
    ],
)
def test_a_log_may_hold_whatever_the_api_can_reply(save, fields, expected):
    assert read_traces(save("a.jsonl", reply_line(**fields)))[0].messages[1] == expected


def test_one_page_of_tools_is_not_taken_for_all_of_them(save):
    first = json.dumps({"result": {"tools": [{"name": "a"}], "nextCursor": "2"}})
    with pytest.raises(BadInputError, match=r"tools\.json, line 1: .*later pages"):
        read_schemas(save("tools.json", first))
    assert [tool.name for tool in read_schemas(save("tools.json", first + '\n{"tools": [{"name": "b"}]}'))] == [
        "a",
        "b",
    ]


def test_plain_text_is_read_by_paragraph(save):
    path = save("a.txt", "\nOne\ntwo.\n \n\nThree.\n")
    assert [(p.text, p.source) for p in read_examples(path)] == [
        ("One\ntwo.", f"{path}, line 2"),
        ("Three.", f"{path}, line 6"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', "not valid JSON"),
        ("oops", "not valid JSON"),
        ("7", "must be a JSON object"),
        ('{"text": "a"}', "needs messages, or question and answer"),
        ('{"question": "a"}', "the answer is missing"),
        (json.dumps({"messages": [ASKING]}), "needs a user message and, after it, an assistant"),
        (json.dumps({"messages": [TURNS[1], ASKING, TURNS[3]]}), "calls a tool before the user"),
        (reply_line(role="asistant", content="a"), "Did you mean 'assistant'"),
        (reply_line(content=""), "neither content nor tool_calls"),
        (reply_line(content=[{"type": "image_url"}]), "content must be text"),
        (reply_line(tool_calls=[{"function": {"name": "f", "arguments": "{a"}}]), "arguments: not valid JSON"),
        (reply_line(tool_calls=[{"function": {"arguments": "{}"}}]), "has no name"),
        (reply_line(content="\ud800"), "half of a character"),
        (GOOD_LINE.replace("]}", ', {"role": "tool", "content": "1"}]}'), "answers no call"),
        ('{"a":' * 100_000, "nested deeper than the limit of 64"),
        ('{"a":' * 70 + "1" + "}" * 70, "nested deeper than the limit of 64"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_with_its_cause(save, line, cause):
    with pytest.raises(BadInputError, match=rf"a\.jsonl, line 3\b.*{cause}"):
        read_examples(save("a.jsonl", f"{GOOD_LINE}\n\n{line}\n{GOOD_LINE}\n"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "q,a\n1,2\n", "line 1: no header row"),
        ("a.csv", CSV + "Why,then,so\n", "line 4: more cells than columns"),
        ("a.csv", CSV + '"Why,so\nHow,so\n', "line 4: a quote"),
        ("a.jsonl", "\n", "holds no examples"),
        ("a.json", f"[{GOOD_LINE},\n", "never closed"),
        ("a.xlsx", b"PK\x03\x04\x00\x00", "not a text file"),
        ("a.jsonl.gz", gzip.compress(GOOD_LINE.encode(), mtime=0), "gzip. Unpack it"),
        ("a.txt", "Zoë\n".encode() + b"\xff", "line 2: this is not valid text"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(save, name, content, cause):
    with pytest.raises(BadInputError, match=f"{name}.*{cause}"):
        read_examples(save(name, content))


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(BadInputError, match="limit of 1,024 MB"):
        read_text(tmp_path / "big")


@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=2), st.integers(1, 3), st.booleans()
        )
    )
)
def test_json_rows_know_their_lines(items):
    text, expected = "", []
    for value, gap, pretty in items:
        expected.append((text.count("\n") + 1, value))
        text += json.dumps(value, indent=1 if pretty else None, ensure_ascii=False) + "\n" * gap
    assert list(json_rows(text, "a")) == expected


TOOL = spec("f", "a")
AS_MCP = {"name": "f", "description": TOOL.description, "inputSchema": TOOL.parameters}


@pytest.mark.parametrize(
    "value", [[TOOL.as_openai()], [TOOL.model_dump()], {"tools": [AS_MCP]}, {"result": {"tools": [AS_MCP]}}, AS_MCP]
)
def test_schemas_read_in_each_layout(save, value):
    assert read_schemas(save("t.json", json.dumps(value))) == (TOOL,)


def test_two_tools_of_one_name_are_refused(save):
    with pytest.raises(BadInputError, match="two tools are named 'f'"):
        read_schemas(save("t.json", json.dumps([AS_MCP, AS_MCP])))


@pytest.mark.parametrize(
    ("arguments", "expected"), [({"a": "x"}, True), ({}, False), ({"a": 1}, False), ({"a": "x", "b": 1}, False)]
)
def test_arguments_are_checked_against_the_schema(arguments, expected):
    assert fits(arguments, TOOL) is expected


def test_an_agent_files_paths_are_relative_to_it_and_survive_being_rewritten(tmp_path):
    (tmp_path / "a/weights").mkdir(parents=True)
    (out := tmp_path / "b/c").mkdir(parents=True)
    text = 'instructions = "p.md"\n[Model]\nname = "weights"\n[writer]\nname = "org/hub"\n[[memory]]\npath = "m.db"\n[[tools]]\ncommand = ["x"]\nread-only = ["y"]\n[[tools]]\nschema = "t.json"\n'
    (tmp_path / "a/unteach.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    agent = read_agent(tmp_path / "a/unteach.toml")
    assert (agent.instructions, agent.model.name, agent.writer.name) == (
        tmp_path / "a/p.md",
        str(tmp_path / "a/weights"),
        "org/hub",
    )
    assert agent.tools == (
        Tools(command=["x"], read_only=["y"], folder=tmp_path / "a"),
        Tools(schema=tmp_path / "a/t.json"),
    )
    write_agent(agent, out, out)
    assert str(tmp_path) not in (out / "unteach.toml").read_text()
    assert read_agent(out) == agent.model_copy(update={"model": Agent(model=out).model, "writer": None})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[model]\nnmae = "x"', "line 2: the key 'nmae' is not known here. Did you mean 'name'"),
        ('[[memory]]\npath = "a"\nlinks = { orders = "owns" }', "'orders' must be .table.column"),
        ('[[memory]]\npath = "a"\nlinks = { "orders.by" = "has" }', "links.orders.by.*'owns', 'refers'"),
        ('[[tools]]\nschema = "a"\nreadonly = []', "line 3.*Did you mean 'read_only'"),
        ('[model]\nname = "x"\ninstructions = "a"', "above the first"),
        ("[model\n", "not valid TOML.*line 1"),
        ('[[tools]]\nschema = "a"\nurl = "b"', "exactly one of"),
        ('[model]\nname = "x"\ntimeout = "soon"', "timeout"),
        ("format_version = 2", "reads version 1"),
        ('[[tools]]\nschema = "a"\n[[tools]]\nread_only = []', r"line 3, in \[tools\].*exactly one"),
        ('\n[Writer]\nname = ""', r"line 2, in \[writer\].*name"),
        ('[model]\nname =\xa0"x"', "Line 2 holds a no-break space"),
        ('```toml\nmodel = "x"\n```', "Take out the lines of ```"),
        ('instructions = "a\\u0000"', "line 1.*null character"),
        ('[[tools]]\ncommand = ["a\\u0000"]', "line 2.*null character"),
        pytest.param("format_version = " + "1" * 5000, "not valid TOML", id="a long number"),
        pytest.param(f'model = "{"m" * 300}"', "cannot be (used|loaded).*too long", id="a long name"),
    ],
)
def test_a_bad_agent_file_is_named_with_its_cause(save, text, cause):
    with pytest.raises(BadInputError, match=f"a.toml.*{cause}"):
        read_agent(save("a.toml", text))


def test_a_tilde_is_the_home_folder_or_else_part_of_a_name(save, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    agent = read_agent(save("a.toml", 'memory = ["~/a.db", "~$no such user.db"]'))
    assert [store.path for store in agent.memory] == [tmp_path / "home/a.db", tmp_path / "~$no such user.db"]
