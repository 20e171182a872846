"""Reads MCP's messages, and writes the few that the guard sends itself."""

import json
import re
from typing import Any

from unteach.guard.mcp.catalogue import Json
from unteach.match.matcher import MASK
from unteach.policy.rules import NOT_FOUND, UNKNOWN, Policy

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603

_NO_SUCH_RESOURCE = -32002  # before the stateless revision
_VERSION = "io.modelcontextprotocol/protocolVersion"
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[^"\\]{0,200}")'
_ID_AT_AN_END = re.compile(rb'\A\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,\s*)*%b|%b\s*\}\s*\Z' % (_ID, _ID))
END_BYTES = 400
_THE_POINT = ("message", "messages", "url", "uri", "data")
_NOTHING: tuple[object, ...] = (None, "", MASK, [], {})
DECLINED = {"action": "decline"}


def error_reply(request_id: Any, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def id_in(raw: bytes) -> Any:
    """Of a message that may not be readable as a whole. Writers put it first or last."""
    found = _ID_AT_AN_END.search(raw[:END_BYTES] + b" " + raw[-END_BYTES:])
    try:
        return json.loads(found[1] or found[2]) if found else None
    except ValueError:
        return None


def params_of(message: Json) -> Json:
    return params if isinstance(params := message.get("params"), dict) else {}


def is_stateless(request: Json) -> bool:
    return isinstance(meta := params_of(request).get("_meta"), dict) and _VERSION in meta


def client_named_in(request: Json) -> str:
    params = params_of(request)
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    info = params.get("clientInfo") or meta.get("io.modelcontextprotocol/clientInfo")
    return f"{info.get('name', '')} {info.get('version', '')}".strip() if isinstance(info, dict) else ""


def is_gutted(new: Json, old: Json) -> bool:
    """Whether it lost its point. Nobody should be asked to confirm "[removed]"."""
    return any(params_of(old).get(name) and params_of(new).get(name) in _NOTHING for name in _THE_POINT)


def in_the_clients_place(request: Json) -> Json:
    sampled = {"role": "assistant", "content": {"type": "text", "text": UNKNOWN}, "model": "unteach-guard"}
    return sampled if request["method"] == "sampling/createMessage" else DECLINED


def is_a_named_answer(result: Any, policy: Policy) -> bool:
    """Whether a user has filled in a form with a subject."""
    return isinstance(result, dict) and "action" in result and policy.names(result.get("content"))


def not_found(request: Json) -> Json:
    is_old = request["method"] == "resources/read" and not is_stateless(request)
    return error_reply(request["id"], _NO_SUCH_RESOURCE if is_old else INVALID_PARAMS, NOT_FOUND)
