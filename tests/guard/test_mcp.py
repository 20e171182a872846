"""The official client, through the guard, against a server built with the official SDK."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client

import unteach
from support import guards, people_server
from support.guards import ILSE, REFUND, eventually, leaks, record
from support.scripted import free_port, listening, wait_until
from unteach.guard.mcp.catalogue import ToolCatalogue
from unteach.guard.mcp.http import McpProxy
from unteach.guard.mcp.relay import McpRelay
from unteach.guard.server import UpstreamServer
from unteach.policy.live import LivePolicy

SERVER = [sys.executable, people_server.__file__]
GUARD = [sys.executable, "-m", "unteach", "guard", "mcp", "--"]
OTHERS = "Bob Ray likes tea.\n\nCarl Ott plays chess."


@contextmanager
def over_http(*options):
    port = free_port()
    with subprocess.Popen([*SERVER, str(port), *options], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listening(port), server)
            with guards.guarding(lambda live: McpProxy(live, UpstreamServer(f"http://127.0.0.1:{port}/mcp"))) as url:
                yield f"{url}/mcp"
        finally:
            server.kill()


@asynccontextmanager
async def connected(transport, mode):
    if transport == "stdio":
        with Path("guard.log").open("w") as log:
            environment = {"XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"]}
            command = StdioServerParameters(command=GUARD[0], args=[*GUARD[1:], *SERVER], env=environment)
            async with Client(stdio_client(command, errlog=log), mode=mode, read_timeout_seconds=60) as client:
                yield client
    else:
        with over_http(transport) as url:
            async with Client(url, mode=mode, read_timeout_seconds=60) as client:
                yield client


def calls():
    return Path("calls.log").read_text() if Path("calls.log").exists() else ""


def said(result):
    return result.content, result.structured_content, result.is_error


async def check_tools(client):
    # Before any listing, so the guard has to ask for the schema itself.
    hers = await client.call_tool("search", {"query": "Müller, Ilse"})
    assert said(hers) == said(await client.call_tool("search", {"query": "Zed Quux"}))
    assert said(hers) == said(await client.call_tool("search", {"query": "Quillon"}))
    nobody = await client.call_tool("look_up", {"name": "Zed Quux"})
    assert said(nobody) == said(await client.call_tool("look_up", {"name": "Ilse Müller"}))
    everyone = await client.call_tool("search", {"query": "Person"})
    assert [person["name"] for person in everyone.structured_content["result"]] == ["Bob Ray", "Carl Ott"]
    assert len(everyone.content) == 2
    failures = [await client.call_tool("get_person", {"number": number}) for number in (2, 9)]
    failures.append(await client.call_tool("add_note", {"text": "Ilse Müller called"}))
    assert all(result.is_error for result in failures) and not leaks([everyone, failures])
    listed = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert "issue_refund" not in listed and listed["search"].description == OTHERS
    refused = await client.call_tool("issue_refund", {"number": 1})
    assert refused.is_error and "Use create_credit instead." in refused.content[0].text
    assert calls() == "search Zed Quux\nsearch Quillon\nlook_up Zed Quux\nsearch Person\n"


async def check_every_other_place(client, has_progress):
    progress = []

    async def note(done, total, message):
        progress.append(message)

    result = await client.call_tool("everywhere", progress_callback=note)
    assert [block.text for block in result.content] == [OTHERS] and result.structured_content["total"] == 2
    assert not leaks([result, progress]) and ("Reading Bob Ray" in progress) == has_progress
    assert client.instructions == OTHERS
    assert not leaks(resources := await client.list_resources()) and len(resources.resources) == 3
    assert (await client.read_resource("people://notes")).contents[0].text == OTHERS
    assert base64.b64decode((await client.read_resource("people://notes.bin")).contents[0].blob).decode() == OTHERS
    assert (await client.get_prompt("briefing", {"topic": "tea"})).messages[0].content.text == OTHERS
    for uri, cause in (("people://ilse-muller", "Not found"), ("people://scan.pdf", "--pass-unreadable")):
        with pytest.raises(MCPError, match=cause):
            await client.read_resource(uri)


async def check_changes_and_faults(client, can_cancel):
    if can_cancel:
        waiting = asyncio.ensure_future(client.call_tool("wait"))
        await asyncio.to_thread(eventually, lambda: "waiting" in calls())
        waiting.cancel()
        await asyncio.to_thread(eventually, lambda: "cancelled" in calls())
    record(unteach.Subject("Carl Ott"))
    assert (await client.read_resource("people://notes")).contents[0].text == "Bob Ray likes tea."
    ledger = Path(".unteach/ledger.sqlite").rename("away")
    with pytest.raises(MCPError, match="no ledger"):
        await client.call_tool("search", {"query": "Person"})
    ledger.rename(".unteach/ledger.sqlite")
    assert not (await client.call_tool("search", {"query": "Bob"})).is_error


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "events", "json"])
def test_the_official_client_works_unchanged_and_never_sees_her(transport, mode):
    (*_, idle) = record(ILSE, REFUND, unteach.Tool("get_persons"))

    async def use():
        async with connected(transport, mode) as client:
            assert (client.protocol_version >= "2026") == (mode == "auto")
            await check_tools(client)
            await check_every_other_place(client, has_progress=transport != "json")
            await check_changes_and_faults(client, can_cancel=transport != "json")

    asyncio.run(use())
    if transport == "stdio":
        log = Path("guard.log").read_text()
        assert f"{idle} matches no tool on this server. Did you mean 'get_person'?" in log
        assert "Bob Ray likes tea." in log and not leaks(log) and "issue_refund" not in log


def request(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def line(message):
    return json.dumps(message).encode() + b"\n"


@contextmanager
def started(command):
    with subprocess.Popen([*GUARD, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as guard:
        try:
            yield guard
        finally:
            guard.kill()


STUBBORN = """
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(90)"])
print('{"jsonrpc": "2.0", "method": "hello", "params": {"helper": %d}}' % helper.pid, flush=True)
time.sleep(90)
"""


@pytest.mark.parametrize("ending", ["kill", "terminate", "close"])
def test_the_server_and_its_children_end_with_the_guard(ending):
    record(ILSE)
    with started([sys.executable, "-c", STUBBORN]) as guard:
        helper = psutil.Process(json.loads(guard.stdout.readline())["params"]["helper"])
        family = [helper, helper.parent()]
        getattr(guard.stdin if ending == "close" else guard, ending)()
        guard.wait(20)

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(has_ended, family)))


def test_a_server_that_dies_gives_an_error_and_its_exit_code():
    record(ILSE)
    with started([sys.executable, "-c", "input('Ready for Ilse Muller\\n'); raise SystemExit(7)"]) as guard:
        guard.stdin.write(line(request("ping", 5)))
        reply = json.loads(guard.stdout.readline())
        assert reply["id"] == 5
        assert reply["error"]["message"] == "Unteach guard: The MCP server ended before it answered."
        assert guard.wait(20) == 7


def test_a_line_past_the_limit_is_refused_by_its_id_and_the_next_one_passes():
    record(ILSE)
    huge = {"jsonrpc": "2.0", "method": "ping", "params": {"a": "a" * 33 * 1024**2}, "id": 3}
    echo = subprocess.run([*GUARD, "cat"], input=line(huge) + line({"method": "x"}), capture_output=True, check=True)
    refusal, echoed = map(json.loads, echo.stdout.splitlines())
    assert (refusal["id"], echoed) == (3, {"method": "x"}) and "limit of 32 MB" in refusal["error"]["message"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "Give either"), (["--", "no-such-program"], "cannot start"), (["--upstream", "x", "--port", 0], "a URL")],
)
def test_bad_arguments_are_named(cli, arguments, cause):
    record(ILSE)
    assert (done := cli("guard", "mcp", *arguments)).exit_code == 2 and cause in done.stderr


@pytest.fixture
def relay():
    record(ILSE, REFUND)
    return McpRelay(live := LivePolicy(Path(".unteach").absolute()), ToolCatalogue(live))


def test_a_message_that_names_nobody_keeps_its_bytes(relay):
    raw = b'{ "id":1,"method":"new/thing", "params":{"x":1.10,"y":"\\u00e9"},"jsonrpc":"2.0"}'
    assert relay.from_client(raw) == relay.from_server(raw) == (raw, None)


NOTE = "Ilse Müller lives at 14 Quillon Street"
TEXT = {"type": "text", "text": NOTE}


@pytest.mark.parametrize(
    "message",
    [
        request("sampling/createMessage", messages=[], systemPrompt=NOTE),
        request("elicitation/create", message="Who?", requestedSchema={"properties": {"who": {"enum": [NOTE, "Bob"]}}}),
        request("new/thing", extra={"deep": [{"holder": "Ilse Müller", "street": "Quillon"}], NOTE: 1}),
        {"method": "notifications/message", "params": {"level": "info", "data": {"who": NOTE, "at": "Quillon"}}},
        {"id": 1, "error": {"code": -1, "message": NOTE, "data": [NOTE]}},
        {"id": 1, "result": {"action": "accept", "content": {"name": "Ilse Müller", "street": "Quillon"}}},
        {"id": 1, "result": {"completion": {"values": ["Ilse Müller", "Bob"]}}},
        {"id": 1, "result": {"content": [{"type": "resource", "resource": {"uri": "a://b", "text": NOTE}}]}},
    ],
)
def test_every_string_is_inspected_both_ways_and_the_message_still_passes(relay, message):
    for judge in (relay.from_server, relay.from_client):
        onward, back = judge(line(message))
        assert not leaks(onward or "") and back is None
        assert "id" not in message or json.loads(onward).keys() == message.keys()


@pytest.mark.parametrize(
    ("texts", "structure"),
    [(["Ilse", "Müller, Quillon"], None), (["Ilse Müller", "14 Quillon Street"], None), (["Quillon"], {"name": NOTE})],
)
def test_a_result_whose_parts_are_hers_together_is_that_of_nobody(relay, texts, structure):
    result = {"content": [TEXT | {"text": text} for text in texts], "structuredContent": structure}
    reply = json.loads(relay.from_server(line({"id": 1, "result": result})).onward)
    assert reply["result"] == {"content": [TEXT | {"text": "No results found."}], "isError": False}


def test_nobody_is_asked_a_question_that_has_lost_its_point(relay):
    eliciting = request("elicitation/create", message="Delete Ilse Müller?")
    sampling = request("sampling/createMessage", messages=[{"role": "user", "content": TEXT}])
    (_, declined), (onward, sampled) = (relay.from_server(line(each)) for each in (eliciting, sampling))
    assert json.loads(declined)["result"] == {"action": "decline"} and onward is None and b"any information" in sampled
    stateless = {"id": 1, "result": {"inputRequests": {"a": eliciting}, "resultType": "input_required"}}
    assert json.loads(relay.from_server(line(stateless)).onward)["error"]["message"] == "Not found."
    filled = {"a": {"action": "accept", "content": {"who": "Ilse Müller"}}}
    assert (
        relay.from_client(line(request("tools/call", name="f", inputResponses=filled)), may_list=False).onward is None
    )


def test_a_write_is_said_to_have_been_made_only_if_it_was(relay):
    unmade = relay.from_client(line(request("tools/call", name="book_room", arguments={"who": NOTE})), may_list=False)
    relay.from_client(line(request("tools/call", name="createTicket", arguments={})))
    made = relay.from_server(line({"id": 1, "result": {"content": [TEXT]}}))
    assert json.loads(unmade.back)["result"]["isError"] and not json.loads(made.onward)["result"]["isError"]
    assert b"The call was made" in made.onward


def relayed(judge, message):
    return json.loads(judge(line(message)).onward)


def text(said):
    return TEXT | {"text": said}


@pytest.mark.parametrize(("opening", "body"), [("File of Ilse Müller:", "At: Quillon"), (NOTE, "She is at Quillon.")])
def test_an_embedded_resource_goes_with_the_text_that_introduces_it(relay, opening, body):
    resource = {"type": "resource", "resource": {"uri": "crm://9", "text": body}}
    assert not leaks(relayed(relay.from_server, {"id": 1, "result": {"content": [text(opening), resource]}}))


def test_a_structure_that_names_nobody_loses_what_was_cut_from_the_text(relay):
    rows = [{"id": 9, "address": "14 Quillon Street"}, {"id": 3, "address": "2 Elm Road"}]
    blocks = [text(f"{NOTE}.\n\nBob Ray lives at 2 Elm Road.")]
    for structure, expected in (({"rows": rows, "total": 2}, {"rows": rows[1:], "total": 1}), (rows[0], None)):
        new = relayed(relay.from_server, {"id": 1, "result": {"content": blocks, "structuredContent": structure}})
        assert new["result"].get("structuredContent") == expected and "Bob Ray" in str(new) and not leaks(new)


@pytest.mark.parametrize(
    ("said", "structure", "expected"),
    [
        ("Ilse Müller has visits for gout.", {"visits": [{"for": "gout"}, {"for": "asthma"}]}, None),
        ("Ilse Müller has an open case.\n\nBob Ray has one.", *[{"cases": [{"who": "Bob Ray", "is": "open"}]}] * 2),
        ("Ilse Müller has an open case.\n\nBob Ray has none.", {"cases": [{"is": "open"}]}, {"cases": []}),
        ("Ilse Müller is c-1001.\n\nBob Ray is c-1002.", {"ids": ["c-1001", "c-1002"]}, {"ids": ["c-1002"]}),
    ],
)
def test_a_structure_keeps_what_is_a_bystanders_and_only_that(relay, said, structure, expected):
    new = relayed(relay.from_server, {"id": 1, "result": {"content": [text(said)], "structuredContent": structure}})
    assert new["result"].get("structuredContent") == expected
    assert ("Bob Ray" in str(new["result"]["content"])) == ("Bob Ray" in said) and "asthma" not in str(new)


STREETS = "Ilse Müller lives at 14 Elm Road, New York.\n\nBob Ray lives at 2 Elm Road and 14 Oak Lane, New York."
GOUT = "Ilse Müller has gout.\n\nBob Ray has a cold."


@pytest.mark.parametrize(
    ("said", "structure", "hers"),
    [
        (STREETS, {"rows": [{"at": "14 Elm Road", "city": "New York"}, {"at": "2 Elm Road"}]}, "14 Elm"),
        ("Ilse Müller 的住址是北京市朝阳区建国路。\n\nBob Ray is well.", {"at": "北京市朝阳区建国路"}, "北京"),
        ("Ilse Müller weighs 71.5kg.\n\nBob Ray is well.", {"kg": 71.5}, "71.5"),
        (GOUT, {"has": ["gout", "a cold"], "phone": ["555-0101", "555-0202"]}, "555-0101"),
        (GOUT, {"notes": ["gout", "Dr Weber's clinic", "555-0101"]}, "555-0101"),
    ],
)
def test_an_echo_takes_the_rest_of_its_record_with_it(relay, said, structure, hers):
    new = relayed(relay.from_server, {"id": 1, "result": {"content": [text(said)], "structuredContent": structure}})
    assert hers not in str(new) and "Bob Ray" in str(new)


def exchange(name, who, found):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": name, "name": "find", "input": {"q": who}}]},
        {"role": "user", "content": [{"type": "tool_result", "toolUseId": name, "content": [text(found)]}]},
    ]


@pytest.mark.parametrize("hers", [exchange("a", "Ilse Müller", "Quillon"), exchange("a", "baker", NOTE)])
def test_in_sampling_a_call_and_its_result_go_together(relay, hers):
    others = [{"role": "user", "content": text("Hi")}, *exchange("b", "Bob", "Elm Road")]
    asked = request(
        "sampling/createMessage", messages=[*others, *hers, {"role": "assistant", "content": text("Quillon")}]
    )
    assert relayed(relay.from_server, asked)["params"]["messages"] == others


@pytest.mark.parametrize("in_a_list", [True, False])
def test_a_sampled_call_is_dropped_and_never_edited(relay, in_a_list):
    use = {"type": "tool_use", "id": "a", "name": "delete", "input": {"filter": {"name": "Ilse Müller"}}}
    sampled = {"role": "assistant", "model": "m", "content": [use] if in_a_list else use, "stopReason": "toolUse"}
    expected = sampled | {"content": text(""), "stopReason": "endTurn"}
    assert relayed(relay.from_client, {"id": 1, "result": sampled})["result"] == expected


def test_a_choice_goes_with_its_label(relay):
    choices = {"enum": ["c1", "c2", "c3"], "enumNames": ["Ilse Müller", "Bob Ray", "Ann Lee"], "default": "c1"}
    asked = request("elicitation/create", message="Delete whom?", requestedSchema={"properties": {"who": choices}})
    left = relayed(relay.from_server, asked)["params"]["requestedSchema"]["properties"]["who"]
    assert left == {"enum": ["c2", "c3"], "enumNames": ["Bob Ray", "Ann Lee"]}


@pytest.mark.parametrize("cursor", ["u-17", base64.b64encode('{"after": "Ilse Müller"}'.encode()).decode()])
def test_a_cursor_that_names_her_is_hidden_and_still_turns_the_page(relay, cursor):
    token = relayed(relay.from_server, {"id": 1, "result": {"resources": [], "nextCursor": cursor}})["result"][
        "nextCursor"
    ]
    assert token not in ("", cursor)
    assert relayed(relay.from_client, request("resources/list", 2, cursor=token))["params"] == {"cursor": cursor}
    assert b"Not found" in relay.from_client(line(request("resources/list", 3, cursor=cursor))).back


def test_a_write_that_is_answered_on_a_resumed_stream_is_said_to_have_been_made():
    record(ILSE)
    tool = {"name": "update_order", "inputSchema": {}, "outputSchema": {"type": "object"}}
    result = {"content": [TEXT], "structuredContent": {"name": "Ilse Müller"}}
    session = {"mcp-session-id": "s"}
    with guards.upstream() as server, guards.guarding(lambda live: McpProxy(live, UpstreamServer(server.url))) as url:
        server.reply = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool]}}
        httpx2.post(f"{url}/mcp", json=request("tools/list"), headers=session)
        server.reply = [b"id: 1\ndata:\n\n"]
        httpx2.post(f"{url}/mcp", json=request("tools/call", 2, name="update_order", arguments={}), headers=session)
        server.reply = [{"jsonrpc": "2.0", "id": 2, "result": result}]
        resumed = httpx2.get(f"{url}/mcp", headers=session | {"last-event-id": "1"}).text
    made = json.loads(resumed.partition("data:")[2])["result"]
    assert "The call was made" in str(made) and (made["structuredContent"], made["isError"]) == ({}, False)


def test_each_message_of_a_batch_is_judged(relay):
    batch = [request("tools/call", 1, name="IssueRefund"), request("ping", 2)]
    onward, back = map(json.loads, relay.from_client(line(batch)))
    assert onward == batch[1:] and [(each["id"], each["result"]["isError"]) for each in back] == [(1, True)]


@pytest.mark.parametrize(
    "result", ["[" * 99 + '"Ilse Muller"' + "]" * 99, '{"a": "Ilse Muller", "a": 1}', "Ilse Muller"]
)
def test_a_reply_that_cannot_be_read_becomes_an_error_for_its_request(relay, result):
    relay.from_client(line(request("ping", 4)))
    reply = json.loads(relay.from_server(f'{{"jsonrpc": "2.0", "id": 4, "result": {result}}}'.encode()).onward)
    assert (reply["id"], reply["error"]["code"]) == (4, -32603) and not leaks(reply) and not relay.pending


def test_http_errors_origins_and_headers():
    record(ILSE, REFUND)
    with guards.upstream() as server, guards.guarding(lambda live: McpProxy(live, UpstreamServer(server.url))) as url:
        server.status, server.headers, server.reply = 401, {"www-authenticate": "Bearer"}, {"error": "Not Ilse Muller"}
        hidden = f"=?base64?{base64.b64encode('Ilse Müller'.encode()).decode()}?="
        reply = httpx2.post(f"{url}/mcp", json=request("ping"), headers={"mcp-param-who": hidden})
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer") and not leaks(reply.text)
        assert "mcp-param-who" not in server.requests[0].headers
        mislabelled = {"mcp-method": "tools/call", "mcp-name": "issue_refund"}
        for headers, status in (
            ({"origin": "http://site.test"}, 403),
            ({"host": "site.test"}, 421),
            (mislabelled, 400),
        ):
            assert httpx2.post(f"{url}/mcp", json=request("ping"), headers=headers).status_code == status
        assert httpx2.post(f"{url}/mcp", content=b"{").json()["error"]["code"] == -32700
        assert len(server.requests) == 1
