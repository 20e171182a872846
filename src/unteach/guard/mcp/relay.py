"""Judges the JSON-RPC messages of one connection. It does no I/O, and what it leaves alone keeps its bytes."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from unteach.core.chat import ToolCall
from unteach.core.errors import UnreadableError
from unteach.core.limits import BoundedDict
from unteach.guard.mcp.catalogue import Catalogue, Json, text_result
from unteach.guard.mcp.messages import (
    DECLINED,
    END_BYTES,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    PARSE_ERROR,
    client_named_in,
    error_reply,
    id_in,
    in_the_clients_place,
    is_a_named_answer,
    is_gutted,
    is_stateless,
    not_found,
    params_of,
)
from unteach.guard.mcp.results import cut_result, is_tool_result, run_together
from unteach.guard.wire import NotJsonError, RefusedError, dump, parse, refused
from unteach.policy.calls import forbidden, retired, translated
from unteach.policy.conduct import CallHistory
from unteach.policy.frames import rest
from unteach.policy.live import LivePolicy
from unteach.policy.rules import NOT_FOUND, Policy
from unteach.values.removed import Removed

_MOST_PENDING = 10_000
_FRESH_SECONDS = 30
_MAY_BE_LEFT_OUT = ("notifications/message", "notifications/resources/updated")


class Routed(NamedTuple):
    onward: bytes | None = None
    back: bytes | None = None
    """The guard's own answer to the sender."""


class ToolsNeededError(Exception):
    """The answer depends on a tool's schema. Fetch the list, as this request would, and then judge again."""

    def __init__(self, request: Json) -> None:
        self.request = request


class _Verdict(NamedTuple):
    onward: Json | None = None
    back: Json | None = None


class Relay:
    def __init__(self, live: LivePolicy, catalogue: Catalogue, trail: CallHistory | None = None) -> None:
        self.live, self.catalogue, self._trail = live, catalogue, trail or live.trail
        self.pending = BoundedDict[Any, Json](_MOST_PENDING)
        """The client's requests that the server has yet to answer."""
        self.client = ""
        """The name that the client gave itself."""
        self._clean_meta: tuple[Policy, Any] | None = None

    def from_client(self, raw: bytes, *, may_list: bool = True) -> Routed:
        return self._route(raw, lambda message, policy: self._client_said(message, policy, may_list), False)

    def from_server(self, raw: bytes, *, may_list: bool = True) -> Routed:
        return self._route(raw, lambda message, policy: self._server_said(message, policy, may_list), True)

    def abandon(self, refusal: RefusedError) -> list[bytes]:
        """An error for each request that will now get no answer."""
        waiting, self.pending = list(self.pending), BoundedDict(_MOST_PENDING)
        return [dump(error_reply(request_id, INTERNAL_ERROR, str(refusal))) for request_id in waiting]

    def _route(self, raw: bytes, judge: Callable[[Json, Policy], _Verdict], is_server: bool) -> Routed:
        try:
            parsed = parse(raw)
        except UnreadableError as error:
            return self._unread(raw, error, is_server)
        messages, is_changed = parsed if isinstance(parsed, list) and parsed else [parsed], False
        verdicts = [self._judged(message, judge, is_server) for message in messages]
        for message, verdict in zip(messages, verdicts, strict=True):
            self._keep_track(message, verdict, is_server)
            is_changed |= verdict.onward is None or verdict.onward is not message
        if not is_changed:
            return Routed(raw)
        onward, back = ([each for each in side if each is not None] for side in zip(*verdicts, strict=True))
        self.live.counts["changed"] += 1
        return Routed(*(dump(side if messages is parsed else side[0]) if side else None for side in (onward, back)))

    def _judged(self, message: Any, judge: Callable[[Json, Policy], _Verdict], is_server: bool) -> _Verdict:
        try:
            if not isinstance(message, dict) or not isinstance(message.get("id"), str | int | None):
                message = {"id": None, "method": ""} if not is_server else {}
                raise UnreadableError("is not JSON-RPC")
            self.catalogue.warn_of_idle_rules(policy := self.live.now())
            return judge(message, policy)
        except ToolsNeededError:
            raise
        except Exception as error:  # noqa: BLE001 - whatever it is, nothing passes
            refusal = refused(error, self.live, is_reply=is_server)
            code = INVALID_REQUEST if refusal.status < 500 else INTERNAL_ERROR
            reply = error_reply(message["id"], code, str(refusal)) if "id" in message else None
            return _Verdict(back=reply) if "method" in message else _Verdict(onward=reply)

    def _unread(self, raw: bytes, error: UnreadableError, is_server: bool) -> Routed:
        refusal, request_id = refused(error, self.live, is_reply=is_server), id_in(raw)
        code = INTERNAL_ERROR if is_server else PARSE_ERROR if isinstance(error, NotJsonError) else INVALID_REQUEST
        reply = dump(error_reply(request_id, code, str(refusal)))
        is_request = b'"method"' in raw[:END_BYTES]
        if not is_server:
            is_answer = not is_request and request_id is not None and re.search(rb'"(?:result|error)"', raw[:END_BYTES])
            return Routed(onward=reply) if is_answer else Routed(back=reply)
        if is_request or b'"jsonrpc"' not in raw[:END_BYTES] + raw[-END_BYTES:]:  # else a stray print
            return Routed(back=reply if is_request and request_id is not None else None)
        return Routed(reply if self.pending.pop(request_id, None) else b"\n".join(self.abandon(refusal)) or None)

    def _keep_track(self, message: Any, verdict: _Verdict, is_server: bool) -> None:
        self.live.counts["messages"] += 1
        if not verdict.onward or not isinstance(message, dict):
            return
        if is_server and "method" not in message:
            self.pending.pop(message.get("id"), None)
        elif not is_server and "method" in message and "id" in message:
            self.pending[message["id"]] = verdict.onward
        elif not is_server and message.get("method") == "notifications/cancelled":
            with suppress(TypeError):
                self.pending.pop(params_of(message).get("requestId"), None)

    def _client_said(self, message: Json, policy: Policy, may_list: bool) -> _Verdict:
        if self.live.renaming:
            self.client = client_named_in(message) or self.client
        if message.get("method") != "tools/call":
            onward, back = self._without_subjects(message, policy, may_list)
            if onward and (cursor := self.catalogue.cursors.behind(params_of(onward).get("cursor"))):
                onward = onward | {"params": params_of(onward) | {"cursor": cursor}}
            return _Verdict(onward, back)
        name, arguments = (params_of(message).get(key) for key in ("name", "arguments"))
        if refusal := retired(self.live, name, arguments):
            return _failed(message, refusal, policy)
        if isinstance(new := self._in_the_new_version(message, may_list), str):
            return _failed(message, new, policy)
        if policy.call_rules and (refusal := forbidden(self.live, name, arguments, self._trail)):
            return _failed(message, refusal, policy)
        if new is not message and policy.names(arguments):  # splitting a name may have hidden it
            self.live.counts["subject_requests"] += 1
            return _answered(message, self.catalogue.absent(params_of(new)["name"], policy))
        return self._without_subjects(new, policy, may_list)

    def _in_the_new_version(self, message: Json, may_list: bool) -> Json | str:
        """Or the refusal. A server may change without a word, so its list is fetched again before one is given."""
        params, renaming = params_of(message), self.live.renaming
        name, arguments = params.get("name"), params.get("arguments") or {}
        if not (renaming and isinstance(name, str) and isinstance(arguments, dict)):
            return message
        call, offered = ToolCall(name=name, arguments=arguments), self.catalogue.offered
        is_refused = offered is None or renaming.refuses(call, offered)
        if may_list and self.catalogue.is_older_than(0 if is_refused else _FRESH_SECONDS):
            raise ToolsNeededError(message)
        if offered is None:
            return f"The call of {name} was not made: the server did not list its tools, so it cannot be checked."
        if isinstance(new := translated(self.live, call, offered, self.client), str):
            return new
        return message if new is call else message | {"params": params | {"name": new.name, "arguments": new.arguments}}

    def _without_subjects(self, message: Json, policy: Policy, may_list: bool) -> _Verdict:
        method, params = message.get("method"), params_of(message)
        # In the stateless revision most of a request is a `_meta` that is the same each time.
        meta = policy, params.get("_meta")
        if not policy.suspects(message | {"params": params | {"_meta": 0}} if meta == self._clean_meta else message):
            self._clean_meta = meta if meta[1] else None
            return _Verdict(message)
        if method is None and is_a_named_answer(message.get("result"), policy):
            return _Verdict(message | {"result": DECLINED})
        sought = [params.get(name) for name in ("arguments", "argument", "context", "uri", "ref", "name", "cursor")]
        answers = params["inputResponses"].values() if isinstance(params.get("inputResponses"), dict) else ()
        sought += [answer for answer in answers if is_a_named_answer(answer, policy)]
        if method is None or not any(map(policy.names, sought)):
            return _Verdict(_cut(message, policy))
        if method == "tools/call":
            self._require_tool(message, may_list)
        self.live.counts["subject_requests"] += 1
        if method == "tools/call":
            return _answered(message, self.catalogue.absent(str(params.get("name")), policy))
        if method == "completion/complete":
            return _answered(message, {"completion": {"values": []}})
        return _Verdict(back=not_found(message) if "id" in message else None)

    def _server_said(self, message: Json, policy: Policy, may_list: bool) -> _Verdict:
        result, asked = message.get("result"), {} if "method" in message else self.pending.get(message.get("id"), {})
        if message.get("method") == "notifications/tools/list_changed":
            self.catalogue.forget()
        if isinstance(result, dict) and is_tool_result(result):
            return _Verdict(self._tool_said(message, asked, policy, may_list))
        if isinstance(result, dict) and isinstance(cursor := result.get("nextCursor"), str) and policy.names(cursor):
            result = result | {"nextCursor": self.catalogue.cursors.stand_in(cursor)}
            message = message | {"result": result}
        if isinstance(result, dict) and isinstance(tools := result.get("tools"), list):
            self.catalogue.note_page(result, is_first=not params_of(asked).get("cursor"))
            self.catalogue.warn_of_idle_rules(policy)
            listed = [tool for tool in (*tools, *self.catalogue.aliases()) if not policy.is_retired(tool.get("name"))]
            if listed != tools:
                message = message | {"result": result | {"tools": listed}}
        new = _cut(message, policy)
        return _Verdict(message) if new is message else self._what_is_left(new, message, asked)

    def _what_is_left(self, new: Json, message: Json, asked: Json) -> _Verdict:
        result = message.get("result")
        if "id" in message and "method" in message and is_gutted(new, message):
            return _Verdict(back={"jsonrpc": "2.0", "id": message["id"], "result": in_the_clients_place(message)})
        if isinstance(result, dict) and isinstance(asks := result.get("inputRequests"), dict):
            left = new["result"].get("inputRequests") or {}
            if any(is_gutted(left.get(key, {}), request) for key, request in asks.items()):
                return _Verdict(error_reply(message.get("id"), INVALID_PARAMS, NOT_FOUND))
        if isinstance(result, dict) and result.get("contents") and not new["result"].get("contents"):
            return _Verdict(not_found(asked | {"id": message.get("id"), "method": "resources/read"}))
        return _Verdict(None if message.get("method") in _MAY_BE_LEFT_OUT and is_gutted(new, message) else new)

    def _tool_said(self, message: Json, asked: Json, policy: Policy, may_list: bool) -> Json:
        result, tool = message["result"], str(params_of(asked).get("name", ""))
        if not policy.suspects([message, *run_together(result)]):
            self.catalogue.note_result(tool, params_of(asked).get("arguments"), result)
            return message
        if tool and "structuredContent" in result:
            self._require_tool(asked, may_list)
        envelope = {name: value for name, value in message.items() if name != "result"}
        new, new_envelope = cut_result(result, tool, self.catalogue, policy), _cut(envelope, policy)
        return message if new is result and new_envelope is envelope else new_envelope | {"result": new}

    def _require_tool(self, request: Json, may_list: bool) -> None:
        if may_list and not self.catalogue.knows(str(params_of(request).get("name"))):
            raise ToolsNeededError(request)


def _answered(request: Json, result: Json) -> _Verdict:
    result = result | ({"resultType": "complete"} if is_stateless(request) else {})
    return _Verdict(back={"jsonrpc": "2.0", "id": request["id"], "result": result} if "id" in request else None)


def _failed(request: Json, refusal: str, policy: Policy) -> _Verdict:
    return _answered(request, text_result(policy.cut_text(refusal), is_error=True))


def _cut(message: Json, policy: Policy) -> Json:
    new = policy.cut_frame(message)
    if isinstance(new, Removed) or new.get("id") != message.get("id"):
        if rest(new).get("id") != message.get("id"):
            message.update(id=None)  # so that the error does not repeat it
        raise UnreadableError("names a subject where nothing can be cut")
    return dict(new) if new is not message else message
