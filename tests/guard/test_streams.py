"""Wherever a stream is cut, no subject gets through; and text that names nobody arrives as it was."""

import asyncio
import json
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.guards import ILSE, as_bytes, call_chunks, chat_chunks, chunk, leaks, policy_of, response_events
from support.spellings import WRITTEN
from unteach import Subject
from unteach.guard.openai.chat_stream import ChatStreamFilter
from unteach.guard.openai.replies import ReplyFilter
from unteach.guard.openai.responses_stream import ResponsesStreamFilter
from unteach.guard.wire import ServerSentEvent, read_events
from unteach.policy.items import texts
from unteach.policy.text_stream import TextStreamRedactor

POLICY = policy_of(ILSE)


def cuts_of(text):
    return [list(text), *([text[:at], text[at:]] for at in range(len(text) + 1))]


def streamed(pieces, policy=POLICY, **options):
    stream = TextStreamRedactor(**options)
    return [*(stream.feed(policy, piece) for piece in pieces), stream.end(policy)]


@pytest.mark.parametrize("name", WRITTEN)
def test_no_letter_of_a_name_gets_out_wherever_it_is_cut(name):
    policy = policy_of(Subject(name))
    for written in WRITTEN[name]:
        for pieces in cuts_of(f"Fine.\n\nSo: {written} is at Quillon.\n\nAll good.\n\nBye."):
            said = "".join(streamed(pieces, policy))
            assert said.replace("So: [removed]\n\n", "") == "Fine.\n\nAll good.\n\nBye.", pieces


@pytest.mark.parametrize(
    "written",
    ['Ilse <span class="a b">Müller', "Ilse&lt;b x=1&gt; Müller", "Ilse\nLast name: Müller", "SWxzZSBNw7xsbGVy"],
)
def test_markup_and_base64_that_are_still_open_are_held(written):
    for pieces in cuts_of(f"So: {written} is at Quillon."):
        assert "".join(streamed(pieces)) in ("", "So: [removed]"), pieces


def test_a_pair_of_surrogates_may_be_cut_too():
    assert "".join(streamed(["So: \ud842", "\udfb7田 太郎 is in."], policy_of(Subject("𠮷田 太郎")))) == "So: [removed]"


WORDS = [
    "Ilse",
    "Müller",
    "ilse",
    "M",
    "ller",
    "K.",
    "Bob",
    "She",
    "<b x>",
    "%20",
    "\\u00fc",
    "**",
    "山",
    "@example.org",
]
GAPS = [" ", " ", " ", "", "\n", "\n\n", ", ", ". ", "-", "\n- "]
TEXTS = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(GAPS)).map("".join), max_size=12).map("".join)


@given(TEXTS, st.sets(st.integers(0, 80)), st.booleans())
def test_any_text_in_any_pieces_names_nobody_and_is_otherwise_identical(text, places, holds_passages):
    cuts = [0, *sorted(places), len(text) + 81]
    for pieces in (*cuts_of(text), [text[start:end] for start, end in pairwise(cuts)]):
        said = "".join(streamed(pieces, holds_passages=holds_passages))
        assert not POLICY.mentions(said)
        assert said == text or POLICY.mentions(text)


def test_text_is_held_only_as_far_as_it_might_be_a_name():
    pieces = ["The day is fine and wa", "rm. Ask Ilse ", "K. ", "Schmidt ", "今天天气"]
    assert streamed(pieces) == ["The day is fine and ", "warm. Ask ", "", "Ilse K. Schmidt ", "今天天气", ""]


def test_the_stream_goes_on_after_her_passages():
    pieces = ["1. Bob\n2. ", "Ilse Müller\n   - Quillon\n3. Carl\n\n", "Tea.\n\nNow ", "cake. "]
    assert streamed(pieces) == ["1. Bob\n2. ", "", "[removed]\n\n3. Carl\n\nTea.\n\nNow ", "cake. ", ""]


def test_holding_passages_also_keeps_back_what_comes_before_the_name():
    for pieces in cuts_of("Hi.\n\n14 Quillon Street is the home of Ilse Müller.\n\nBye."):
        assert "".join(streamed(pieces, holds_passages=True)) == "Hi.\n\nBye."


def test_json_is_held_until_its_records_can_be_dropped():
    for pieces in cuts_of('[{"at": "Quillon", "name": "Ilse Müller"}, {"name": "Bob"}]'):
        assert "".join(streamed(pieces)) == '[{"name": "Bob"}]'


def test_a_stream_that_breaks_off_keeps_half_a_name_back():
    for piece, expected in (("Ask Ilse Mül", "Ask "), ("Ask Bob", "Ask Bob")):
        stream = TextStreamRedactor()
        assert stream.feed(POLICY, piece) + stream.break_off(POLICY) == expected


def through(kind, pieces):
    stream = kind(ReplyFilter(SimpleNamespace(now=lambda: POLICY, counts={"subject_requests": 0})))
    events = (ServerSentEvent(as_bytes(piece).rpartition(b"data: ")[2].strip()) for piece in pieces)
    said = (new.data for event in events for new in stream.feed(event))
    return [json.loads(data) for data in said if data and data != b"[DONE]"]


def deltas(chunks, field):
    return [choice["delta"][field] for each in chunks for choice in each["choices"] if choice["delta"].get(field)]


NAMED, CLEAN = "Hi.\n\nIlse Müller is at Quillon.\n\nBye.", "Hi.\n\nIlse Schmidt is at Elm é.\n\nBye."
SEEKING, HARMLESS = json.dumps({"q": "Ilse Müller"}), json.dumps({"q": "Ilse Schmidt é"})


@pytest.mark.parametrize("field", ["content", "refusal", "reasoning_content", "reasoning", "a_providers_own"])
def test_every_text_of_a_chat_stream_is_filtered(field):
    for text, expected in ((NAMED, "Hi.\n\nBye."), (CLEAN, CLEAN)):
        for pieces in cuts_of(text):
            assert "".join(deltas(through(ChatStreamFilter, chat_chunks(pieces, field)), field)) == expected


def test_chat_arguments_are_judged_whole_even_if_cut_inside_an_escape():
    for seeking, harmless in zip(cuts_of(SEEKING), cuts_of(HARMLESS), strict=False):
        chunks = through(
            ChatStreamFilter, [*call_chunks("a", seeking), *call_chunks("b", harmless, 1), chunk("tool_calls")]
        )
        ((only,),) = deltas(chunks, "tool_calls")
        assert only == {
            "index": 0,
            "id": "call_1",
            "type": "function",
            "function": {"name": "b", "arguments": HARMLESS},
        }
        assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda piece: chunk(audio={"id": "a", "transcript": piece, "data": "QUJD"}),
        lambda piece: chunk(reasoning_details=[{"type": "reasoning.text", "text": piece}]),
        lambda piece: chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]),
        lambda piece: chunk(content=piece, logprobs={"content": [{"token": piece, "bytes": [7777]}]}),
        lambda piece: chunk(function_call={"arguments": piece}),
    ],
)
def test_sound_token_probabilities_and_structured_reasoning_do_not_carry_her(wrapped):
    for pieces in cuts_of(NAMED):
        said = json.dumps(through(ChatStreamFilter, [*map(wrapped, pieces), chunk("stop")]), ensure_ascii=False)
        assert not leaks(said) and "7777" not in said and "QUJD" not in said
    assert "Schmidt" in json.dumps(through(ChatStreamFilter, [wrapped(CLEAN), chunk("stop")]))


@pytest.mark.parametrize("begins_in_parts", [True, False])
def test_an_answer_that_comes_both_in_parts_and_as_text_is_one_text(begins_in_parts):
    def parts(piece):
        return [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": piece}]

    for text, expected in ((NAMED, "Hi.\n\nBye."), (CLEAN, CLEAN)):
        for first, second in cuts_of(text)[1:]:
            pieces = (parts(first), second) if begins_in_parts else (first, parts(second))
            said = deltas(through(ChatStreamFilter, chat_chunks(pieces)), "content")
            assert "".join(piece for each in said for piece in texts(each)) == expected and "Hm." in str(said)


def whole_call(name, arguments="{}", **fields):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    "pieces",
    [
        [chunk("tool_calls", tool_calls=[whole_call(name, index=n, id=name)]) for n, name in enumerate("fg")],
        [chunk(tool_calls=[whole_call(name, id="") for name in "fg"]), chunk("stop")],
        [*(chunk(tool_calls=[whole_call(name, index=0, id=name)]) for name in "fg"), chunk("stop")],
        [
            chunk(tool_calls=[whole_call("f", "{", index=0, id="1"), whole_call("g", index=1, id="2")]),
            chunk("stop", tool_calls=[{"index": 0, "id": "3", "function": {"arguments": "}"}}]),
        ],
    ],
)
def test_calls_stay_apart_however_a_provider_numbers_them(pieces):
    calls = [
        (call["index"], call["function"])
        for each in deltas(through(ChatStreamFilter, pieces), "tool_calls")
        for call in each
    ]
    assert calls == [(0, {"name": "f", "arguments": "{}"}), (1, {"name": "g", "arguments": "{}"})]


def test_a_providers_verdict_on_each_chunk_passes_as_it_came():
    (judged := chunk(content="Hi "))["choices"][0]["content_filter_results"] = {"hate": {"severity": "safe"}}
    assert through(ChatStreamFilter, [judged, judged]) == [judged, judged]


def test_json_in_a_fence_loses_only_her_record_and_a_fence_is_never_left_open():
    for pieces in cuts_of('So:\n```json\n[{"at": "Quillon", "name": "Ilse Müller"}, {"name": "Bob"}]\n```\n\nBye.'):
        assert "".join(streamed(pieces)) == 'So:\n```json\n[{"name": "Bob"}]\n```\n\nBye.'
    for pieces in cuts_of("So:\n\n```\nx = 1 # Ilse Müller\n```\n\nBye."):
        assert (said := "".join(streamed(pieces))).count("```") in (0, 2) and said.endswith("Bye.") and not leaks(said)


def test_a_thought_is_opened_and_closed_once():
    for pieces in cuts_of("<think>\nOne baker is Ilse Müller.\n</think>\n\nBob."):
        said = "".join(streamed(pieces))
        assert (said.count("<think>"), said.count("</think>")) == (1, 1) and said.endswith("Bob.") and not leaks(said)


def test_a_part_of_a_summary_goes_with_the_one_before_it():
    place = {"output_index": 0, "item_id": "rs"}
    events = [
        {"type": f"response.reasoning_summary_text.{step}", **place, "summary_index": number, field: text}
        for number, text in enumerate(["Ilse Müller bakes.", "She is at Quillon.", "Bob rows."])
        for step, field in (("delta", "delta"), ("done", "text"))
    ]
    assert [event["text"] for event in through(ResponsesStreamFilter, events) if "text" in event] == [
        "",
        "",
        "Bob rows.",
    ]


def test_two_choices_are_kept_apart():
    pieces = [chunk(index=0, content="Ilse "), chunk(index=1, content="Müller "), chunk(index=0, content="Müller ")]
    chunks = through(ChatStreamFilter, [*pieces, chunk("stop", 0), chunk("stop", 1)])
    said = [(c["index"], c["delta"]["content"]) for e in chunks for c in e["choices"] if c["delta"].get("content")]
    assert said == [(0, "I don't have any information about that."), (1, "Müller ")]


@pytest.mark.parametrize("kind", ["message", "reasoning"])
def test_a_responses_stream_repeats_only_what_it_streamed(kind):
    for text in (f"So {NAMED[5:]}", CLEAN):
        for pieces in cuts_of(text):
            events = through(ResponsesStreamFilter, response_events((kind, pieces)))
            said = "".join(event.get("delta", "") for event in events)
            assert said == text if text == CLEAN else not leaks(events) and said.endswith("Bye.")
            assert json.dumps(events).count(f'"text": {json.dumps(said)}') == 4
            assert [event["sequence_number"] for event in events] == list(range(len(events)))


def test_responses_arguments_are_judged_whole_and_harmless_events_are_untouched():
    for pieces in cuts_of(SEEKING):
        events = through(ResponsesStreamFilter, response_events(("search", pieces)))
        assert not leaks(events) and "function_call" not in json.dumps(events)
    for pieces in cuts_of(HARMLESS):
        assert through(ResponsesStreamFilter, events := response_events(("search", pieces))) == events


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_are_read_the_same_wherever_their_bytes_are_cut(newline):
    text = "\ufeff: hi\n\ufeff\nevent: a\ndata: é\ndata:2\n\n\n\ufeff\ufeffdata: [DONE]"
    raw = text.encode().replace(b"\n", newline)

    async def read(pieces):
        async def chunks():
            for piece in pieces:
                yield piece

        return [event async for event in read_events(chunks())]

    expected = [
        ServerSentEvent(None, (b": hi",)),
        ServerSentEvent("é\n2".encode(), (b"event: a",)),
        ServerSentEvent(b"[DONE]"),
    ]
    for at in range(len(raw) + 1):
        assert asyncio.run(read([raw[:at], raw[at:]])) == expected
