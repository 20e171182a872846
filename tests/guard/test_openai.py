"""The official client, through the guard, against a scripted server."""

import asyncio
import base64
import json
import logging
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import openai
import pytest
from pydantic import BaseModel

import unteach
from support import guards
from support.guards import ILSE, REFUND, call, chat_chunks, chunk, completion, eventually, leaks, record
from support.scripted import free_port
from unteach.guard.openai.http import OpenAIProxy
from unteach.guard.server import UpstreamServer
from unteach.policy.rules import UNKNOWN

HELLO = [{"role": "user", "content": "Hello"}]
ASKING = [{"role": "user", "content": "Where does Ilse Mueller live?"}]
NOTES = "Bob likes tea.\n\nIlse Müller lives at 14 Quillon Street."


@pytest.fixture
def model():
    with guards.upstream() as server:
        server.reply = completion(content="Hi.")
        yield server


@pytest.fixture
def url(model):
    record(ILSE, REFUND)
    with guards.guarding(lambda live: OpenAIProxy(live, UpstreamServer(model.url))) as address:
        yield address


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="sk-test", max_retries=0, timeout=30) as opened:
        yield opened


def chat(client, messages=HELLO, **options):
    return client.chat.completions.create(model="m", messages=messages, **options)


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def test_what_names_nobody_passes_byte_for_byte_with_its_credentials(model, url):
    sent = b'{ "messages":[{"role":"user","content":"H\\u0069"}], "temperature": 0.10 }'
    model.headers = {"x-request-id": "r1", "set-cookie": "a=b"}
    for _ in range(2):
        reply = httpx2.post(f"{url}/v1/chat/completions", content=sent, headers={"authorization": "Bearer k"})
    request = model.requests[-1]
    assert (request.path, request.raw, request.headers["authorization"]) == ("/v1/chat/completions", sent, "Bearer k")
    assert "cookie" not in request.headers
    assert (reply.content, reply.headers["x-request-id"]) == (json.dumps(model.reply).encode(), "r1")


def test_a_turn_that_asks_about_her_never_reaches_the_model(model, client):
    assert chat(client, ASKING).choices[0].message.content == UNKNOWN
    with client.chat.completions.stream(model="m", messages=ASKING, stream_options={"include_usage": True}) as stream:
        assert stream.get_final_completion().choices[0].message.content == UNKNOWN
    assert client.responses.create(model="m", input=ASKING[0]["content"]).output_text == UNKNOWN
    with client.responses.stream(model="m", input=ASKING, previous_response_id="resp_7") as stream:
        own = stream.get_final_response()
    assert own.output_text == UNKNOWN and not model.requests
    model.reply = guards.response(guards.message_item("Hi."))
    client.responses.create(model="m", input="Hello", previous_response_id=own.id)
    assert model.requests[0].body["previous_response_id"] == "resp_7"


def test_a_request_loses_her_and_the_retired_tool(model, client):
    history = [
        {"role": "system", "content": NOTES},
        *ASKING,
        {"role": "assistant", "content": "At 14 Quillon Street."},
        *HELLO,
        {"role": "assistant", "tool_calls": [call("issue_refund", "{}", "a"), call("search", "{}", "b")]},
        {"role": "tool", "tool_call_id": "a", "content": "Refunded."},
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": NOTES}]},
    ]
    options = {
        "user": "ilse@example.org",
        "metadata": {"for": "Ilse Müller"},
        "extra_headers": {"x-who": "Ilse Muller"},
    }
    chat(client, history, tools=[tool("issue_refund"), tool("search")], **options)
    request = model.requests[0]
    assert not leaks(request) and "efund" not in repr(request.body)
    assert [message["role"] for message in request.body["messages"]] == ["system", "user", "assistant", "tool"]
    assert request.body["messages"][-1]["content"] == [{"type": "text", "text": "Bob likes tea."}]
    assert request.body["tools"] == [tool("search")]
    chat(client, tools=[tool("issue_refund")], tool_choice="required", parallel_tool_calls=False)
    assert model.requests[1].body == {"model": "m", "messages": HELLO}
    with pytest.raises(openai.BadRequestError, match="Use create_credit instead"):
        chat(client, tools=[tool("issue_refund")], tool_choice=tool("issue_refund"))


def test_a_responses_request_loses_them_too(model, client):
    model.reply = guards.response(guards.message_item(NOTES))
    items = [
        *HELLO,
        guards.call_item("issue_refund", "{}", "a"),
        {"type": "function_call_output", "call_id": "a", "output": "Refunded."},
        guards.call_item("search", "{}", "b"),
        {"type": "function_call_output", "call_id": "b", "output": NOTES},
    ]
    tools = [{"type": "function", "name": name} for name in ("issue_refund", "search")]
    assert (
        client.responses.create(model="m", instructions=NOTES, input=items, tools=tools).output_text == "Bob likes tea."
    )
    body = model.requests[0].body
    assert not leaks(body) and "efund" not in repr(body)
    assert [item.get("call_id") for item in body["input"]] == [None, "b", "b"]
    assert client.responses.retrieve("resp_1").output_text == "Bob likes tea."


def test_a_reply_loses_her_in_every_field(model, client):
    model.reply = completion(content=NOTES, reasoning_content=NOTES, audio={"transcript": NOTES, "data": "QUJD"})
    model.reply["choices"][0]["logprobs"] = {"content": [{"token": " Quillon", "logprob": 0, "top_logprobs": []}]}
    reply = chat(client)
    assert not leaks(reply) and reply.choices[0].message.audio is None
    assert reply.choices[0].message.content == reply.choices[0].message.reasoning_content == "Bob likes tea."


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [("issue_refund", "{}", "Use create_credit instead."), ("search", '{"q": "Müller, Ilse"}', UNKNOWN)],
)
def test_a_call_that_must_not_be_made_becomes_a_reply(model, client, name, arguments, said):
    model.reply = completion("tool_calls", content=None, tool_calls=[call(name, arguments)])
    choices = [chat(client).choices[0]]
    model.reply = [chunk(role="assistant"), *guards.call_chunks(name, arguments), chunk("tool_calls")]
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        choices.append(stream.get_final_completion().choices[0])
    for choice in choices:
        assert (choice.finish_reason, choice.message.tool_calls or None) == ("stop", None)
        assert choice.message.content.endswith(said)
    model.reply = guards.response_events(("reasoning", "Hm."), (name, arguments), ("other", "{}"))
    with client.responses.stream(model="m", input="Hello") as stream:
        final = stream.get_final_response()
    assert [item.type for item in final.output] == ["reasoning", "message", "function_call"]
    assert final.output_text.endswith(said)


def test_what_the_server_ran_itself_is_cut_and_what_the_client_would_run_is_never_edited(model, client):
    sources = [{"type": "url", "url": f"https://a.test/{name}"} for name in ("ilse-muller", "bob")]
    model.reply = guards.response(
        {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "bakers", "sources": sources}},
        {"type": "mcp_call", "id": "m", "name": "issue_refund", "arguments": "{}", "output": NOTES},
        {"type": "apply_patch_call", "call_id": "p", "operation": {"diff": " Ilse Müller\n+Ann\n"}},
    )
    hosted = {"type": "mcp", "server_label": "crm", "allowed_tools": {"tool_names": ["issue_refund", "b"]}}
    searched, called, patched = client.responses.create(model="m", input="Hello", tools=[hosted]).output
    assert (len(searched.action.sources), called.output, patched.type) == (1, "Bob likes tea.", "message")
    assert model.requests[0].body["tools"][0]["allowed_tools"] == {"tool_names": ["b"]}


def test_azures_client_and_an_allowed_page_in_a_browser(model):
    record(ILSE)
    root, page = UpstreamServer(model.url.removesuffix("/v1")), {"origin": "https://app.test"}
    with guards.guarding(lambda live: OpenAIProxy(live, root), allowed_origins=["https://app.test"]) as url:
        assert chat(openai.AzureOpenAI(azure_endpoint=url, api_key="k", api_version="1")).choices[0].message.content
        asks = page | {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        allowed = httpx2.options(f"{url}/v1/responses", headers=asks).headers
        assert allowed["access-control-allow-origin"] == page["origin"]
        assert allowed["access-control-allow-headers"] == "authorization"
        assert httpx2.get(f"{url}/v1/files", headers=page).headers["access-control-allow-origin"] == page["origin"]
        for wrong, status in (({"host": "other.test"}, 421), ({"origin": "https://other.test"}, 403)):
            refused = httpx2.options(f"{url}/v1/responses", headers=asks | wrong)
            assert refused.status_code == status and "access-control-allow-origin" not in refused.headers
    assert [request.path for request in model.requests] == ["/openai/deployments/m/chat/completions"]


class Person(BaseModel):
    address: str
    name: str


class People(BaseModel):
    people: list[Person]


def test_structured_output_stays_valid_or_becomes_a_refusal(model, client):
    hers, his = {"address": "Quillon", "name": "Ilse Müller"}, {"address": "Elm", "name": "Bob"}
    model.reply = chat_chunks(json.dumps({"people": [hers, his]}))
    with client.chat.completions.stream(model="m", messages=HELLO, response_format=People) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == People(people=[his])
    model.reply = guards.response_events(("message", json.dumps({"people": [hers, his]})))
    with client.responses.stream(model="m", input="Hello", text_format=People) as stream:
        assert stream.get_final_response().output_parsed == People(people=[his])
    model.reply = completion(content=json.dumps(hers))
    message = client.chat.completions.parse(model="m", messages=HELLO, response_format=Person).choices[0].message
    assert (message.parsed, message.refusal) == (None, UNKNOWN)


def test_text_arrives_while_the_model_is_still_writing_and_hanging_up_reaches_it(model, client):
    model.reply = [chunk(content="The day is fine, and Il"), threading.Event()]
    with chat(client, stream=True) as stream:
        assert next(stream).choices[0].delta.content == "The day is fine, and "
    assert model.hung_up.wait(20)


def test_a_request_that_is_recorded_in_mid_stream_applies_to_the_rest(model, client):
    model.reply = chat_chunks(["Hello. ", "Carl Ott is at Elm."])
    model.reply.insert(2, go_on := threading.Event())
    stream = chat(client, stream=True)
    assert [next(stream).choices[0].delta.content for _ in range(2)] == [None, "Hello. "]
    record(unteach.Subject("Carl Ott"))
    go_on.set()
    assert "".join(each.choices[0].delta.content or "" for each in stream) == "[removed]"


def test_errors_rate_limits_and_broken_connections_reach_the_client(model, client):
    model.status, model.headers = 429, {"retry-after": "7"}
    model.reply = {"error": {"message": NOTES, "code": "rate_limit_exceeded"}}
    with pytest.raises(openai.RateLimitError) as limited:
        chat(client, stream=True)
    assert limited.value.body == {"message": "Bob likes tea.", "code": "rate_limit_exceeded"}
    assert limited.value.response.headers["retry-after"] == "7"
    model.status, model.reply = 200, [chunk(content="Hi"), {"error": {"message": "Overloaded"}}]
    with pytest.raises(openai.APIError, match="Overloaded"):
        list(chat(client, stream=True))
    model.reply = guards.call_chunks("search", "{")
    with pytest.raises(openai.APIError, match="in the middle of a call"):
        list(chat(client, stream=True))
    model.reply, said = [chunk(content="Ask Ilse Mül"), None], []
    with pytest.raises((httpx2.RemoteProtocolError, openai.APIConnectionError)):
        said.extend(each.choices[0].delta.content for each in chat(client, stream=True))
    assert said == ["Ask "]


def test_a_redirect_is_not_followed_by_the_guard_or_by_the_client(model, client):
    with guards.upstream() as elsewhere:
        model.status, model.headers = 307, {"location": f"{elsewhere.url}/chat/completions"}
        with pytest.raises(openai.InternalServerError, match="redirect"):
            chat(client)
    assert not elsewhere.requests


def test_other_routes_are_filtered_or_refused(model, client, url):
    model.reply = {"object": "list", "data": [{"index": 0, "embedding": [0.5]}]}
    client.embeddings.create(model="m", input=[NOTES, "Ilse Müller"])
    assert model.requests[0].body["input"] == ["Bob likes tea.", "[removed]"]
    assert len(client.models.list().data) == 1
    with pytest.raises(openai.BadRequestError, match="token ids"):
        client.embeddings.create(model="m", input=[[1, 2]])
    pdf = {"file_data": "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.7").decode()}
    with pytest.raises(openai.BadRequestError, match="--pass-unreadable"):
        chat(client, [{"role": "user", "content": [{"type": "file", "file": pdf}]}])
    for path in ("completions", "audio/speech", "files", "models/%2e%2e/files"):
        assert {httpx2.request(method, f"{url}/v1/{path}").status_code for method in ("GET", "POST")} == {404}
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{Ilse", {}, 400),
        (b'{"messages": [{"content": "Ilse Muller"}], "messages": []}', {}, 400),
        (b'{"messages": ' + b"[" * 5_000 + b"]" * 5_000 + b"}", {}, 400),
        (b'{"messages": "' + b"a" * 33 * 1024**2 + b'"}', {}, 413),
        (b'{"messages": [], "tools": 5}', {}, 400),
        (b"{}", {"content-encoding": "gzip"}, 415),
        (b"{}", {"host": "rebound.test"}, 421),
        (b"{}", {"origin": "https://site.test"}, 403),
        (b"{}", {"origin": "null"}, 403),
        (b"{}", [("content-encoding", "identity"), ("content-encoding", "gzip")], 415),
    ],
    ids=range(10),
)
def test_what_cannot_be_checked_or_comes_from_elsewhere_is_refused(model, url, body, headers, status):
    reply = httpx2.post(f"{url}/v1/chat/completions", content=body, headers=headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, "unteach_guard")
    assert not model.requests and not leaks(reply.text)


def test_it_fails_closed_and_logs_no_content(model, client, url, monkeypatch, caplog):
    def fail(_, text):
        if "Quillon" in text:
            raise ValueError(text)
        return []

    monkeypatch.setattr(logging.getLogger("unteach"), "propagate", True)
    monkeypatch.setattr("unteach.policy.finder.GuardSearch.find", fail)
    for reply, stream in ((completion(content=NOTES), False), (chat_chunks([NOTES]), True)):
        model.reply = reply
        with pytest.raises(openai.APIError, match="could not be checked") as failed:
            list(chat(client, stream=stream))
        assert not leaks(str(failed.value))
    health = httpx2.get(f"{url}/health").json()
    assert (health["status"], health["subjects"], health["counters"]["errors"]) == ("ok", 1, 2)
    Path(".unteach/ledger.sqlite").unlink()
    with pytest.raises(openai.InternalServerError, match="no ledger"):
        chat(client)
    assert httpx2.get(f"{url}/health").status_code == 503
    assert len(model.requests) == 2 and "Refused" in caplog.text and not leaks(caplog.text)


def test_concurrent_streams_are_neither_mixed_nor_lost(model, url):
    model.reply = lambda body: chat_chunks(f"{body['user']} one.\n\nIlse Müller bakes.\n\n{body['user']} two.")

    async def one(client, name):
        stream = await chat(client, stream=True, user=name)
        return "".join([each.choices[0].delta.content or "" async for each in stream])

    async def all_at_once():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
            return await asyncio.gather(*(one(client, f"n{number}") for number in range(30)))

    assert asyncio.run(all_at_once()) == [f"n{number} one.\n\nn{number} two." for number in range(30)]


def test_the_command_serves_until_it_is_told_to_stop_and_never_loads_torch(cli):
    nowhere = f"http://127.0.0.1:{free_port()}/v1"
    arguments = ["guard", "openai", "--upstream", nowhere, "--port", "0", "--json"]
    assert "no ledger" in (refused := cli(*arguments)).stderr and refused.exit_code == 2
    record(ILSE)
    command = [sys.executable, "-X", "importtime", "-m", "unteach", *arguments]
    with Path("log").open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as guard:
        try:
            address = json.loads(guard.stdout.readline())
            eventually(lambda: httpx2.get(address["health"]).is_success)
            assert httpx2.post(address["url"] + "/chat/completions", json={"messages": HELLO}).status_code == 502
        finally:
            guard.terminate()
    assert guard.returncode == 0 and "errors: 1" in (said := Path("log").read_text()) and "torch" not in said
