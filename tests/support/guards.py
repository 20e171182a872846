"""Ledgers, guards and an upstream model server on loopback."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import uvicorn

import unteach
from support.scripted import free_port, listening
from unteach.guard.server import GuardServer, ListenAddress
from unteach.ledger.requests import Request
from unteach.policy.live import LivePolicy
from unteach.policy.rules import GuardPolicy

ILSE = unteach.Subject("Ilse Müller", aliases=["ilse@example.org"], user_ids=["u-17"])
REFUND = unteach.Tool("issue_refund", use_instead="create_credit")
SECRETS = ("ilse", "ller", "quillon")


def record(*targets, home=".unteach"):
    return [unteach.forget(target, home=home, record_only=True).requests[0] for target in targets]


def policy_of(*targets):
    kinds = {unteach.Subject: "subject", unteach.Tool: "tool"}
    return GuardPolicy([Request(id=f"r-{n}", kind=kinds[type(t)], created="", target=t) for n, t in enumerate(targets)])


def leaks(value):
    text = value if isinstance(value, str) else repr(value)
    return [secret for secret in SECRETS if secret in text.lower().replace("caller", "")]


def eventually(is_true, seconds=20):
    deadline = time.monotonic() + seconds
    while not is_true():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@contextmanager
def guarding(make_proxy, home=".unteach", **address):
    live = LivePolicy(Path(home).absolute())
    server = GuardServer(live, ListenAddress(0, **address), make_proxy(live))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    try:
        yield server.url
    finally:
        server.stop()
        thread.join()


@contextmanager
def upstream():
    """Its `reply` is a body, or a function of the request that gives one. A list is streamed.

    In such a list, a `threading.Event` is waited for, and None breaks the connection.
    """
    state = SimpleNamespace(requests=[], reply={}, status=200, headers={}, hung_up=threading.Event())

    async def app(scope, receive, send):
        raw = b""
        while (message := await receive()).get("more_body"):
            raw += message["body"]
        raw += message.get("body", b"")
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        request = SimpleNamespace(path=scope["path"], headers=headers, raw=raw, body=json.loads(raw or "null"))
        state.requests.append(request)
        reply = state.reply(request.body) if callable(state.reply) else state.reply
        kind = "text/event-stream" if isinstance(reply, list) else "application/json"
        headers = [(name.encode(), value.encode()) for name, value in ({"content-type": kind} | state.headers).items()]
        hung_up = asyncio.ensure_future(receive())
        hung_up.add_done_callback(lambda done: done.cancelled() or state.hung_up.set())
        await send({"type": "http.response.start", "status": state.status, "headers": headers})
        for piece in reply if isinstance(reply, list) else [json.dumps(reply).encode()]:
            while isinstance(piece, threading.Event) and not piece.is_set() and not hung_up.done():
                await asyncio.sleep(0.005)
            if piece is None or hung_up.done():
                return hung_up.cancel()
            if not isinstance(piece, threading.Event):
                await send({"type": "http.response.body", "body": as_bytes(piece), "more_body": True})
                await asyncio.sleep(0)
        hung_up.cancel()
        return await send({"type": "http.response.body"})

    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="critical", lifespan="off", log_config=None))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    eventually(lambda: listening(port))
    state.url = f"http://127.0.0.1:{port}/v1"
    try:
        yield state
    finally:
        server.should_exit = server.force_exit = True
        thread.join()


def as_bytes(piece):
    if isinstance(piece, bytes):
        return piece
    name = f"event: {piece['type']}\n" if "type" in piece else ""
    return f"{name}data: {json.dumps(piece)}\n\n".encode()


def completion(finish_reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return {"id": "c1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def chunk(finish_reason=None, index=0, logprobs=None, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason, "logprobs": logprobs}
    return {"id": "c1", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}


def chat_chunks(pieces, field="content"):
    return [chunk(role="assistant"), *(chunk(**{field: p}) for p in pieces), chunk("stop"), b"data: [DONE]\n\n"]


def call(name, arguments, call_id="call_1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def call_chunks(name, pieces, index=0):
    first = call(name, "", f"call_{index}") | {"index": index}
    return [
        chunk(tool_calls=[first]),
        *(chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in pieces),
    ]


def response(*items):
    fields = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "completed"}
    return {"id": "resp_1", "object": "response", "created_at": 0, "model": "m", "output": list(items), **fields}


def message_item(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": content}


def call_item(name, arguments, call_id="call_1"):
    return {"id": f"fc_{call_id}", "type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def response_events(*outputs):
    """Each output is "message", "reasoning" or a tool's name, and the pieces of its text."""
    events, items = [{"type": "response.created", "response": response() | {"status": "in_progress"}}], []
    for index, (kind, pieces) in enumerate(outputs):
        text, part = "".join(pieces), None
        if kind == "message":
            item, stem, field = message_item(text), "output_text", "text"
            empty, part, place = {"content": []}, "content_part", {"content_index": 0, "logprobs": []}
        elif kind == "reasoning":
            item = {"id": "rs_1", "type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}
            stem, field = "reasoning_summary_text", "text"
            empty, part, place = {"summary": []}, "reasoning_summary_part", {"summary_index": 0}
        else:
            item, stem, field = call_item(kind, text, f"call_{index}"), "function_call_arguments", "arguments"
            empty, place = {"arguments": ""}, {}
        place |= {"item_id": item["id"], "output_index": index}
        whole = part and item[next(iter(empty))][0]
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item | empty},
            *([{"type": f"response.{part}.added", **place, "part": whole | {"text": ""}}] if part else []),
            *({"type": f"response.{stem}.delta", **place, "delta": piece} for piece in pieces),
            {"type": f"response.{stem}.done", **place, field: text},
            *([{"type": f"response.{part}.done", **place, "part": whole}] if part else []),
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]
        items.append(item)
    events.append({"type": "response.completed", "response": response(*items)})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]
