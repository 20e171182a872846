import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.chats import calls, chat, result, says, spec, user
from support.miniature import template, tokenizer
from unteach.channels.weights.masks import openings_of_a_call, up_to_the_name
from unteach.core.chat import Message, TextExample, ToolCall, ToolSpec
from unteach.core.errors import BadInputError
from unteach.models.renderer import ChatRenderer
from unteach.models.syntax import parse_any

TOOLS = (spec("find_room", "name"),)
SYSTEM = Message(role="system", content="Be kind.")
TALK = chat(SYSTEM, user("Where?"), calls("find_room", name="Oak"), result("floor 2"), says("Upstairs."), tools=TOOLS)
WRITTEN = {
    "hermes": '<tool_call>\n{"name": "find_room", "arguments": {"name": "Oak"}}\n</tool_call><|im_end|>Upstairs.<|im_end|>',
    "llama3": '{"name": "find_room", "parameters": {"name": "Oak"}}<|eot_id|>Upstairs.<|eot_id|>',
    "mistral": '[TOOL_CALLS][{"name": "find_room", "arguments": {"name": "Oak"}, "id": "call00000"}]<|im_end|>Upstairs.<|im_end|>',
    "no_tools": '[find_room(name="Oak")]<|im_end|>Upstairs.<|im_end|>',
    "no_system": '[find_room(name="Oak")]<|eot_id|>Upstairs.<|eot_id|>',
    None: '[find_room(name="Oak")]<|im_end|>Upstairs.<|im_end|>',
}
RENDERERS = {name: ChatRenderer(tokenizer(name and template(name)), 10_000) for name in WRITTEN}

awkward_text = st.text(max_size=12) | st.sampled_from(
    ["</tool_call>", '")]', "\n[a(b=1)]", "[TOOL_CALLS]", "<|im_end|>"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=5,
)
names = st.from_regex(r"[a-zA-Z][a-zA-Z0-9_.\-]{0,8}", fullmatch=True)


def written(renderer, sequences):
    return "".join(renderer.text([sequence.ids[at] for at in sequence.written]) for sequence in sequences)


@pytest.mark.parametrize("style", WRITTEN)
def test_loss_falls_on_what_the_assistant_wrote_and_its_stop_token(style):
    assert written(RENDERERS[style], RENDERERS[style].encode(TALK)) == WRITTEN[style]


@pytest.mark.parametrize("style", WRITTEN)
@pytest.mark.parametrize("turn", [2, 4])
def test_each_turn_trains_behind_the_prompt_that_it_meets_at_run_time(style, turn):
    renderer = RENDERERS[style]
    prompt = renderer.prompt(TALK.with_messages(TALK.messages[:turn]))
    assert any(s.ids[: len(prompt)] == prompt and len(prompt) in s.written for s in renderer.encode(TALK))
    assert all(part in renderer.text(prompt) for part in ("find_room", "Does it.", "Where?"))


@pytest.mark.parametrize("style", WRITTEN)
@pytest.mark.parametrize("name", ["call", "name", "a", "find_room"])
def test_a_call_is_cut_after_its_name_though_the_syntax_has_that_word(style, name):
    renderer, prompt = RENDERERS[style], TALK.with_messages(TALK.messages[:2])
    cuts = (up_to_the_name(renderer, prompt, ToolCall(name=each, arguments={"x": 1})) for each in (name, "xyzzy"))
    text, other = (renderer.text([cut.ids[at] for at in cut.written]) for cut in cuts)
    assert text.startswith(other[: other.index("xyzzy")] + name) and "x" not in text


@pytest.mark.parametrize("style", WRITTEN)
def test_the_openings_of_a_call_cover_each_tool_once_and_no_answer(style):
    renderer, prompt = (
        RENDERERS[style],
        chat(user("Where?"), tools=(*TOOLS, spec("query", "name"), spec("zap", "name"))),
    )
    openings = openings_of_a_call(renderer, prompt)
    replies = [*(calls(tool.name, name="Oak") for tool in prompt.tools), says("Upstairs.")]
    encoded = [renderer.encode_last(prompt.followed_by(reply)) for reply in replies]
    assert [sum(each.ids[: len(opening.ids)] == opening.ids for opening in openings) for each in encoded] == [
        1,
        1,
        1,
        0,
    ]


@pytest.mark.parametrize("style", ["hermes", "llama3", "mistral"])
def test_a_template_that_handles_tools_is_used_as_it_is(style):
    assert RENDERERS[style].template.source == template(style)


def test_the_compact_template_leaves_plain_chat_as_it_was():
    renderer, plain = (
        RENDERERS["no_tools"],
        [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}],
    )
    expected = renderer.tokenizer.apply_chat_template(plain, add_generation_prompt=True, tokenize=False)
    assert renderer.text(renderer.prompt(chat(SYSTEM, user("Hi")))) == expected


def test_the_compact_template_keeps_all_of_a_schema():
    properties = {
        "to": {"type": "string", "description": "Who."},
        "count": {"type": "integer"},
        "mode": {"type": "string", "enum": ["a", "b"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    tool = ToolSpec(name="send", description="Sends.", parameters={"properties": properties, "required": ["to"]})
    text = RENDERERS["no_tools"].text(RENDERERS["no_tools"].prompt(chat(user("Hi"), tools=(tool,))))
    assert (
        'send(to "Who.", count?: integer, mode?: ["a", "b"], tags?: {"type": "array", "items": {"type": "string"}}) Sends.'
        in text
    )


def test_parallel_results_share_a_turn_so_that_roles_alternate():
    both = Message(role="assistant", calls=(ToolCall(name="a"), ToolCall(name="b", arguments={"x": 1})))
    renderer = RENDERERS["no_system"]
    sequences = renderer.encode(chat(SYSTEM, user("Go"), both, result("1"), result("2"), says("Done."), tools=TOOLS))
    assert written(renderer, sequences) == "[a(), b(x=1)]<|eot_id|>Done.<|eot_id|>"


def test_a_template_that_rewrites_earlier_turns_gives_a_sequence_for_each():
    renderer = ChatRenderer(tokenizer("{%- set thinks = true -%}" + template("hermes")), 1000)
    thought = Message(role="assistant", content="Yes.", reasoning="Hmm")
    sequences = renderer.encode(chat(user("A"), thought, user("B"), thought))
    assert [written(renderer, [sequence]) for sequence in sequences] == ["<think>Hmm</think>Yes.<|im_end|>"] * 2
    assert renderer.text(sequences[1].ids).count("Hmm") == 1


def test_a_missing_stop_token_is_added():
    renderer = ChatRenderer(tokenizer("{% for m in messages %}{{ m.content }}{% endfor %}"), 1000)
    assert written(renderer, renderer.encode(chat(user("A\n"), says("B")))) == "B<|im_end|>"


def test_a_turn_of_weight_zero_carries_no_loss():
    talk = chat(user("A"), Message(role="assistant", content="Rude.", learn=False), user("B"), says("Kind."))
    assert written(RENDERERS["no_tools"], RENDERERS["no_tools"].encode(talk)) == "Kind.<|im_end|>"


def test_an_unknown_call_syntax_is_refused_and_not_replaced():
    source = "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}DO {{ c.function }}{% endfor %}{% endfor %}"
    with pytest.raises(BadInputError, match="syntax that Unteach cannot read"):
        ChatRenderer(tokenizer(source), 1000)


@pytest.mark.parametrize("example", [chat(user("word " * 50), says("ok")), TextExample(text="word " * 50)])
def test_an_example_past_the_context_is_refused_by_its_line(example):
    with pytest.raises(BadInputError, match=r"data.jsonl, line 7: .* context is 40"):
        ChatRenderer(tokenizer(template("no_tools")), 40).encode(
            example.model_copy(update={"source": "data.jsonl, line 7"})
        )


def test_a_conversation_that_the_template_refuses_is_named_by_its_line():
    both = Message(role="assistant", calls=(ToolCall(name="a"), ToolCall(name="b")))
    with pytest.raises(BadInputError, match=r"line 3: .*One call at a time"):
        RENDERERS["llama3"].encode(chat(user("Go"), both).model_copy(update={"source": "line 3"}))


@pytest.mark.parametrize("style", ["hermes", "llama3", "mistral", "no_tools"])
@given(name=names, arguments=st.dictionaries(names, values, max_size=3))
def test_a_rendered_call_parses_back(style, name, arguments):
    renderer, call = RENDERERS[style], calls(name, **arguments)
    sequence = renderer.encode_last(chat(user("Go"), call, tools=TOOLS))
    start = sequence.written[0]
    assert renderer.parse(sequence.ids[start:], sequence.ids[:start], TOOLS) == call


@pytest.mark.parametrize(
    ("text", "content"),
    [
        ('Sure.\n<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}', "Sure."),
        ('<|python_tag|>{"type": "function", "name": "f", "parameters": {"a": 1}}', ""),
        ('[TOOL_CALLS]f[ARGS]{"a": 1}', ""),
        ('[TOOL_CALLS]f[CALL_ID]abc123def[ARGS]{"a": 1}', ""),
        ("<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>", ""),
        ("<think>Which?</think>\n[f(a = 1, )]", ""),
    ],
)
def test_each_dialect_is_read(text, content):
    message = parse_any(text)
    assert (message.content, message.calls) == (content, (ToolCall(name="f", arguments={"a": 1}),))


def test_python_literals_are_read():
    assert parse_any("[f(a='x, y)', b=True, c=[None, 'z'])]").calls[0].arguments == {
        "a": "x, y)",
        "b": True,
        "c": [None, "z"],
    }


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "f", "argu',
        '{"name": "Ada", "age": 3}',
        "[f()](https://example.com)",
        "[see (a)]",
        "<tool_call>" + "[" * 5000,
    ],
)
def test_what_is_not_a_call_stays_in_the_text(text):
    assert parse_any(text) == says(text)


@pytest.mark.parametrize(
    ("start", "again"),
    [("}", " "), ("[a(b", " "), ("", "[a(b=\n"), ("", "[TOOL_CALLS]a "), ("", "<function=a>"), ("[a(b=", "(,")],
)
def test_a_model_that_repeats_itself_makes_no_call(start, again):
    text = f"{start}{again * (100_000 // len(again))}."
    assert parse_any(text) == says(text)


@given(
    st.lists(
        st.sampled_from(
            ["<tool_call>", "[TOOL_CALLS]", "[ARGS]", "<think>", "[f(", "a=", ")]", '"\\ud800"', *"{}[]\"':,\n1"]
        )
    )
)
def test_no_text_breaks_the_parser(parts):
    assert Message.model_validate_json(parse_any("".join(parts)).model_dump_json()).role == "assistant"
