"""Filters the JSON-RPC messages of one MCP connection, without doing any I/O."""

import json
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from unteach.core.chat import ToolCall
from unteach.core.errors import UnreadableError
from unteach.core.limits import BoundedDict
from unteach.core.record import Json, without
from unteach.guard.mcp.catalogue import ToolCatalogue, text_result
from unteach.guard.mcp.results import cut_result, is_tool_result, run_together
from unteach.guard.wire import NotJsonError, RefusedError, dump, parse, refused
from unteach.match.matcher import MASK
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.calls import forbidden, retired, translated
from unteach.policy.live import LivePolicy
from unteach.policy.redactor import rest
from unteach.policy.rules import NOT_FOUND, UNKNOWN, GuardPolicy
from unteach.values.removed import Removed

_MOST_PENDING = 10_000
_FRESH_SECONDS = 30
_MAY_BE_LEFT_OUT = ("notifications/message", "notifications/resources/updated")
PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603

_NO_SUCH_RESOURCE = -32002  # before the stateless revision
_VERSION = "io.modelcontextprotocol/protocolVersion"
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[^"\\]{0,200}")'
_ID_AT_AN_END = re.compile(rb'\A\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,\s*)*%b|%b\s*\}\s*\Z' % (_ID, _ID))
_END_BYTES = 400
_CONTENT_FIELDS = ("message", "messages", "url", "uri", "data")
_NOTHING: tuple[object, ...] = (None, "", MASK, [], {})
_DECLINED = {"action": "decline"}


class RoutedMessage(NamedTuple):
    """Where the bytes of a checked message go."""

    onward: bytes | None = None
    back: bytes | None = None
    """The guard's own answer to the sender."""


class ToolListNeededError(Exception):
    """The check needs a tool's schema. The caller lists the tools as `request` would, and then checks again."""

    def __init__(self, request: Json) -> None:
        self.request = request


class _Decision(NamedTuple):
    """As `RoutedMessage`, for one parsed message."""

    onward: Json | None = None
    back: Json | None = None


class McpRelay:
    """Filters the messages of one connection in both directions. A message that needs no change keeps its bytes."""

    def __init__(self, live: LivePolicy, catalogue: ToolCatalogue, history: CallSequenceTracker | None = None) -> None:
        self.live, self.catalogue, self._history = live, catalogue, history or live.call_history
        self.pending = BoundedDict[Any, Json](_MOST_PENDING)
        """The client's requests that the server has yet to answer."""
        self.client = ""
        """The name that the client gave itself."""
        self._clean_meta: tuple[GuardPolicy, Any] | None = None

    def from_client(self, raw: bytes, *, may_list: bool = True) -> RoutedMessage:
        return self._route(raw, lambda message, policy: self._client_message(message, policy, may_list), False)

    def from_server(self, raw: bytes, *, may_list: bool = True) -> RoutedMessage:
        return self._route(raw, lambda message, policy: self._server_message(message, policy, may_list), True)

    def abandon(self, refusal: RefusedError) -> list[bytes]:
        """An error for each request that will now get no answer."""
        waiting, self.pending = list(self.pending), BoundedDict(_MOST_PENDING)
        return [dump(error_reply(request_id, INTERNAL_ERROR, str(refusal))) for request_id in waiting]

    def _route(self, raw: bytes, check: Callable[[Json, GuardPolicy], _Decision], is_server: bool) -> RoutedMessage:
        try:
            parsed = parse(raw)
        except UnreadableError as error:
            return self._unreadable(raw, error, is_server)
        messages = parsed if isinstance(parsed, list) and parsed else [parsed]
        decisions = [self._checked(message, check, is_server) for message in messages]
        for message, decision in zip(messages, decisions, strict=True):
            self._keep_track(message, decision, is_server)
        if all(each.onward is not None and each.onward is old for each, old in zip(decisions, messages, strict=True)):
            return RoutedMessage(raw)
        onward, back = ([each for each in side if each is not None] for side in zip(*decisions, strict=True))
        self.live.counts["changed"] += 1
        return RoutedMessage(
            *(dump(side if messages is parsed else side[0]) if side else None for side in (onward, back))
        )

    def _checked(self, message: Any, check: Callable[[Json, GuardPolicy], _Decision], is_server: bool) -> _Decision:
        try:
            if not isinstance(message, dict) or not isinstance(message.get("id"), str | int | None):
                message = {"id": None, "method": ""} if not is_server else {}
                raise UnreadableError("is not JSON-RPC")
            self.catalogue.warn_of_unmatched_requests(policy := self.live.now())
            return check(message, policy)
        except ToolListNeededError:
            raise
        except Exception as error:  # noqa: BLE001 - whatever it is, nothing passes
            refusal = refused(error, self.live, is_reply=is_server)
            reply = refusal_reply(message["id"], refusal) if "id" in message else None
            return _Decision(back=reply) if "method" in message else _Decision(onward=reply)

    def _unreadable(self, raw: bytes, error: UnreadableError, is_server: bool) -> RoutedMessage:
        refusal, request_id = refused(error, self.live, is_reply=is_server), id_in(raw)
        code = INTERNAL_ERROR if is_server else PARSE_ERROR if isinstance(error, NotJsonError) else INVALID_REQUEST
        reply = dump(error_reply(request_id, code, str(refusal)))
        head, tail = raw[:_END_BYTES], raw[-_END_BYTES:]
        is_request = b'"method"' in head
        if not is_server:
            is_answer = not is_request and request_id is not None and re.search(rb'"(?:result|error)"', head)
            return RoutedMessage(onward=reply) if is_answer else RoutedMessage(back=reply)
        if is_request or b'"jsonrpc"' not in head + tail:  # the latter is a stray print
            return RoutedMessage(back=reply if is_request and request_id is not None else None)
        return RoutedMessage(reply if self.pending.pop(request_id, None) else b"\n".join(self.abandon(refusal)) or None)

    def _keep_track(self, message: Any, decision: _Decision, is_server: bool) -> None:
        self.live.counts["messages"] += 1
        if not decision.onward or not isinstance(message, dict):
            return
        if is_server and "method" not in message:
            self.pending.pop(message.get("id"), None)
        elif not is_server and "method" in message and "id" in message:
            self.pending[message["id"]] = decision.onward
        elif not is_server and message.get("method") == "notifications/cancelled":
            with suppress(TypeError):
                self.pending.pop(params_of(message).get("requestId"), None)

    def _client_message(self, message: Json, policy: GuardPolicy, may_list: bool) -> _Decision:
        if self.live.renaming:
            self.client = _client_named_in(message) or self.client
        if message.get("method") != "tools/call":
            onward, back = self._without_subjects(message, policy, may_list)
            token = params_of(onward or {}).get("cursor")
            if onward and isinstance(token, str) and (cursor := self.catalogue.hidden_cursors.get(token)):
                onward = onward | {"params": params_of(onward) | {"cursor": cursor}}
            return _Decision(onward, back)
        name, arguments = (params_of(message).get(key) for key in ("name", "arguments"))
        if refusal := retired(self.live, name, arguments):
            return _failed(message, refusal, policy)
        if isinstance(new := self._in_the_new_version(message, may_list), str):
            return _failed(message, new, policy)
        if policy.call_rules and (refusal := forbidden(self.live, name, arguments, self._history)):
            return _failed(message, refusal, policy)
        if new is not message and policy.names(arguments):  # splitting a name may have hidden it
            self.live.counts["subject_requests"] += 1
            return _answered(message, self.catalogue.absent(params_of(new)["name"], policy))
        return self._without_subjects(new, policy, may_list)

    def _in_the_new_version(self, message: Json, may_list: bool) -> Json | str:
        """The call as the API map translates it, or a refusal. Servers change silently, so a refusal lists anew."""
        params, renaming = params_of(message), self.live.renaming
        name, arguments = params.get("name"), params.get("arguments") or {}
        if not (renaming and isinstance(name, str) and isinstance(arguments, dict)):
            return message
        call, offered = ToolCall(name=name, arguments=arguments), self.catalogue.offered
        is_refused = offered is None or renaming.refuses(call, offered)
        if may_list and self.catalogue.is_older_than(0 if is_refused else _FRESH_SECONDS):
            raise ToolListNeededError(message)
        if offered is None:
            return f"The call of {name} was not made: the server did not list its tools, so it cannot be checked."
        if isinstance(new := translated(self.live, call, offered, self.client), str):
            return new
        return message if new is call else message | {"params": params | {"name": new.name, "arguments": new.arguments}}

    def _without_subjects(self, message: Json, policy: GuardPolicy, may_list: bool) -> _Decision:
        method, params = message.get("method"), params_of(message)
        # In the stateless revision most of a request is a `_meta` that is the same each time.
        meta = policy, params.get("_meta")
        if not policy.suspects(message | {"params": params | {"_meta": 0}} if meta == self._clean_meta else message):
            self._clean_meta = meta if meta[1] else None
            return _Decision(message)
        if method is None and _form_names_a_subject(message.get("result"), policy):
            return _Decision(message | {"result": _DECLINED})
        sought = [params.get(name) for name in ("arguments", "argument", "context", "uri", "ref", "name", "cursor")]
        answers = params["inputResponses"].values() if isinstance(params.get("inputResponses"), dict) else ()
        sought += [answer for answer in answers if _form_names_a_subject(answer, policy)]
        if method is None or not any(map(policy.names, sought)):
            return _Decision(_cut(message, policy))
        if method == "tools/call":
            self._require_tool(message, may_list)
        self.live.counts["subject_requests"] += 1
        if method == "tools/call":
            return _answered(message, self.catalogue.absent(str(params.get("name")), policy))
        if method == "completion/complete":
            return _answered(message, {"completion": {"values": []}})
        return _Decision(back=_not_found(message) if "id" in message else None)

    def _server_message(self, message: Json, policy: GuardPolicy, may_list: bool) -> _Decision:
        result, asked = message.get("result"), {} if "method" in message else self.pending.get(message.get("id"), {})
        if message.get("method") == "notifications/tools/list_changed":
            self.catalogue.forget()
        if isinstance(result, dict) and is_tool_result(result):
            return _Decision(self._tool_result(message, asked, policy, may_list))
        if isinstance(result, dict) and isinstance(cursor := result.get("nextCursor"), str) and policy.names(cursor):
            self.catalogue.hidden_cursors[token := secrets.token_hex(12)] = cursor
            result = result | {"nextCursor": token}
            message = message | {"result": result}
        if isinstance(result, dict) and isinstance(tools := result.get("tools"), list):
            self.catalogue.note_page(result, is_first=not params_of(asked).get("cursor"))
            self.catalogue.warn_of_unmatched_requests(policy)
            listed = [tool for tool in (*tools, *self.catalogue.aliases()) if not policy.is_retired(tool.get("name"))]
            if listed != tools:
                message = message | {"result": result | {"tools": listed}}
        new = _cut(message, policy)
        return _Decision(message) if new is message else self._what_is_left(new, message, asked)

    def _what_is_left(self, new: Json, message: Json, asked: Json) -> _Decision:
        result = message.get("result")
        if "id" in message and "method" in message and _lost_its_content(new, message):
            return _Decision(back={"jsonrpc": "2.0", "id": message["id"], "result": _answer_for_the_client(message)})
        if isinstance(result, dict) and isinstance(asks := result.get("inputRequests"), dict):
            left = new["result"].get("inputRequests") or {}
            if any(_lost_its_content(left.get(key, {}), request) for key, request in asks.items()):
                return _Decision(error_reply(message.get("id"), INVALID_PARAMS, NOT_FOUND))
        if isinstance(result, dict) and result.get("contents") and not new["result"].get("contents"):
            return _Decision(_not_found(asked | {"id": message.get("id"), "method": "resources/read"}))
        return _Decision(None if message.get("method") in _MAY_BE_LEFT_OUT and _lost_its_content(new, message) else new)

    def _tool_result(self, message: Json, asked: Json, policy: GuardPolicy, may_list: bool) -> Json:
        result, tool = message["result"], str(params_of(asked).get("name", ""))
        if not policy.suspects([message, *run_together(result)]):
            self.catalogue.note_result(tool, params_of(asked).get("arguments"), result)
            return message
        if tool and "structuredContent" in result:
            self._require_tool(asked, may_list)
        envelope = without(message, "result")
        new, new_envelope = cut_result(result, tool, self.catalogue, policy), _cut(envelope, policy)
        return message if new is result and new_envelope is envelope else new_envelope | {"result": new}

    def _require_tool(self, request: Json, may_list: bool) -> None:
        if may_list and not self.catalogue.knows(str(params_of(request).get("name"))):
            raise ToolListNeededError(request)


def _answered(request: Json, result: Json) -> _Decision:
    result = result | ({"resultType": "complete"} if _is_stateless(request) else {})
    return _Decision(back={"jsonrpc": "2.0", "id": request["id"], "result": result} if "id" in request else None)


def _failed(request: Json, refusal: str, policy: GuardPolicy) -> _Decision:
    return _answered(request, text_result(policy.cut_text(refusal), is_error=True))


def _cut(message: Json, policy: GuardPolicy) -> Json:
    new = policy.cut_message(message)
    if isinstance(new, Removed) or new.get("id") != message.get("id"):
        if rest(new).get("id") != message.get("id"):
            message.update(id=None)  # so that the error does not repeat it
        raise UnreadableError("names a subject in a field that cannot be removed")
    return dict(new) if new is not message else message


def error_reply(request_id: Any, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def refusal_reply(request_id: Any, refusal: RefusedError) -> Json:
    return error_reply(request_id, INVALID_REQUEST if refusal.status < 500 else INTERNAL_ERROR, str(refusal))


def id_in(raw: bytes) -> Any:
    """The id of a message that may not be readable as a whole. Writers put the id first or last."""
    found = _ID_AT_AN_END.search(raw[:_END_BYTES] + b" " + raw[-_END_BYTES:])
    try:
        return json.loads(found[1] or found[2]) if found else None
    except ValueError:
        return None


def params_of(message: Json) -> Json:
    return params if isinstance(params := message.get("params"), dict) else {}


def _is_stateless(request: Json) -> bool:
    return isinstance(meta := params_of(request).get("_meta"), dict) and _VERSION in meta


def _client_named_in(request: Json) -> str:
    params = params_of(request)
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    info = params.get("clientInfo") or meta.get("io.modelcontextprotocol/clientInfo")
    return f"{info.get('name', '')} {info.get('version', '')}".strip() if isinstance(info, dict) else ""


def _lost_its_content(new: Json, old: Json) -> bool:
    """Whether the cut removed what the message was about. Nobody should be asked to confirm "[removed]"."""
    return any(params_of(old).get(name) and params_of(new).get(name) in _NOTHING for name in _CONTENT_FIELDS)


def _answer_for_the_client(request: Json) -> Json:
    sampled = {"role": "assistant", "content": {"type": "text", "text": UNKNOWN}, "model": "unteach-guard"}
    return sampled if request["method"] == "sampling/createMessage" else _DECLINED


def _form_names_a_subject(result: Any, policy: GuardPolicy) -> bool:
    """Whether the result is a form that a user filled in with a subject."""
    return isinstance(result, dict) and "action" in result and policy.names(result.get("content"))


def _not_found(request: Json) -> Json:
    is_old = request["method"] == "resources/read" and not _is_stateless(request)
    return error_reply(request["id"], _NO_SUCH_RESOURCE if is_old else INVALID_PARAMS, NOT_FOUND)
