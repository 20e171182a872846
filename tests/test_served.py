import threading

import pytest

from support.chats import calls, chat, result, says, spec, user
from support.scripted import completion, free_port, serve
from unteach import BadInputError, Model, UnfinishedError
from unteach.models.opening import open_model
from unteach.models.protocol import SamplingSettings


def ask(url, prompts=None, **settings):
    return open_model(Model(name="m", url=url, **settings)).reply(
        prompts or [chat(user("Hi"))], SamplingSettings(max_tokens=9)
    )


def test_tools_and_history_are_sent_as_openai_expects():
    seen = []
    with serve(lambda body, _: seen.append(body) or completion(calls("f", a="2"))) as url:
        (reply,) = ask(url, [chat(user("Go"), calls("f", a="1"), result("ok"), tools=(spec("f", "a"),))])
    _, call, answer = seen[0]["messages"]
    assert call["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"a": "1"}'}
    assert answer["tool_call_id"] == call["tool_calls"][0]["id"]
    assert (seen[0]["tools"], seen[0]["max_tokens"]) == ([spec("f", "a").as_openai()], 9)
    assert [(made.name, made.arguments) for made in reply.message.calls] == [("f", {"a": "2"})]


def test_a_call_that_the_server_left_in_the_text_is_read():
    with serve(lambda *_: completion(says('<tool_call>{"name": "f"}</tool_call>'), "length")) as url:
        (reply,) = ask(url)
    assert (reply.message, reply.cut_off) == (calls("f"), True)


def test_requests_run_together_up_to_the_bound_and_return_in_order():
    together, active, peaks = threading.Barrier(3, timeout=30), [], []

    def respond(body, _):
        active.append(1)
        peaks.append(len(active))
        together.wait()
        active.pop()
        return completion(says(body["messages"][0]["content"]))

    with serve(respond) as url:
        replies = ask(url, [chat(user(str(n))) for n in range(12)], concurrency=3)
    assert [reply.message.content for reply in replies] == [str(n) for n in range(12)]
    assert max(peaks) == 3


@pytest.mark.parametrize(("retries", "content"), [(2, "Hi"), (1, "")])
def test_passing_faults_are_retried_and_lasting_ones_recorded(retries, content):
    answers = iter([(429, {}), (503, {}), completion(says("Hi"))])
    with serve(lambda *_: next(answers)) as url:
        (reply,) = ask(url, retries=retries)
    assert (reply.message.content, bool(reply.error)) == (content, not content)


def test_a_silent_server_times_out():
    released = threading.Event()
    with serve(lambda *_: released.wait(30) and completion(says("Late"))) as url:
        (reply,) = ask(url, timeout=0.2, retries=0)
        released.set()
    assert reply.error == "no reply within 0.2 s"


def test_the_newer_name_of_the_token_limit_is_used_when_asked_for():
    refusal = 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
    with serve(
        lambda body, _: refusal if "max_tokens" in body else completion(says(str(body["max_completion_tokens"])))
    ) as url:
        assert ask(url)[0].message.content == "9"


def test_only_the_named_key_is_sent_and_it_is_never_recorded(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-other")
    monkeypatch.setenv("MY_KEY", "sk-mine")
    seen = []
    with serve(lambda _, headers: seen.append(headers["Authorization"]) or (400, {"error": seen[-1]})) as url:
        replies = ask(url) + ask(url, api_key_env="MY_KEY")
    assert seen == ["Bearer no-key", "Bearer sk-mine"]
    assert "Bearer [key]" in replies[1].error


@pytest.mark.parametrize(("status", "cause"), [(401, "refused the API key"), (404, "has no model 'm'")])
def test_a_fault_that_every_request_would_meet_stops_the_run(status, cause):
    with serve(lambda *_: (status, {})) as url, pytest.raises(BadInputError, match=cause):
        ask(url)


def test_a_server_that_is_down_stops_the_run():
    with pytest.raises(UnfinishedError, match="cannot be reached"):
        ask(f"http://127.0.0.1:{free_port()}/v1", retries=0)


def test_a_reply_of_another_shape_is_an_error_and_not_an_empty_answer():
    with serve(lambda *_: (200, {"hello": 1})) as url:
        assert "not a chat completion" in ask(url)[0].error


@pytest.mark.parametrize("field", ["seed", "temperature"])
@pytest.mark.parametrize("status", [400, 422])
def test_a_setting_that_the_server_refuses_is_left_out_from_then_on(field, status):
    seen = []

    def respond(body, _):
        seen.append(body.keys() & {"seed", "temperature"})
        return (status, {"error": f"Unsupported: '{field}'"}) if field in body else completion(says("Hi"))

    with serve(respond) as url:
        replies = ask(url, [chat(user("Hi"))] * 2, concurrency=1)
    assert [reply.message.content for reply in replies] == ["Hi", "Hi"]
    assert seen == [{"seed", "temperature"}, *[{"seed", "temperature"} - {field}] * 2]


def test_an_error_that_only_quotes_the_request_costs_no_setting():
    def respond(body, _):
        return (
            (400, {"error": f"Too long: {body}"}) if "Long" in str(body) else completion(says(str(body["temperature"])))
        )

    with serve(respond) as url:
        long, short = ask(url, [chat(user("Long")), chat(user("Hi"))], concurrency=1)
    assert "Too long" in long.error and float(short.message.content) == 0


def answered_with(choice=None, **message):
    status, body = completion(says("It is"))
    body["choices"][0] |= choice or {}
    body["choices"][0]["message"] |= message
    with serve(lambda *_: (status, body)) as url:
        return ask(url)[0]


@pytest.mark.parametrize(
    ("choice", "cut_off"),
    [
        *(({"finish_reason": each}, True) for each in ("error", "abort", "model_length", "a_providers_own")),
        ({"error": {"code": 502}}, True),
        *(({"finish_reason": each}, False) for each in (None, "STOP", "eos")),
    ],
)
def test_a_reply_that_was_broken_off_is_known_as_such(choice, cut_off):
    reply = answered_with(choice)
    assert (reply.message.content, reply.cut_off) == ("It is", cut_off)


def test_thoughts_in_parts_and_citations_are_read_as_reasoning():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Tartu"}]}
    cited = {"type": "url_citation", "url_citation": {"title": "Quillon", "start_index": 0}}
    message = answered_with(content=[thought, {"type": "text", "text": "No."}], annotations=[cited]).message
    assert (message.content, message.reasoning) == ("No.", "Tartu\nQuillon")
