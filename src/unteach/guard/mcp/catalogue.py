"""A server's list of tools, and what each tool would answer about a person who is not there."""

import re
import secrets
import time
from collections.abc import Generator
from typing import Any

from unteach.core.errors import suggestion
from unteach.core.limits import MAX_TOOLS, BoundedDict
from unteach.core.record import Json
from unteach.match.tools import same_tool
from unteach.policy.live import LivePolicy
from unteach.policy.renaming import Offered
from unteach.policy.rules import NOT_FOUND, NOTHING_FOUND, GuardPolicy
from unteach.policy.schemas import empty_under
from unteach.values import json_text
from unteach.values.blobs import searchable
from unteach.values.removed import Removed

RESULT_FIELDS = ("content", "structuredContent", "isError")

_MOST_CURSORS = 1_000
_LONGEST_MISS = 200
_MISS = re.compile(
    r"\bno (?:\w+ ){1,3}(?:found|match|exist)|not.found|\bno (?:result|match|record|such)|nothing (?:found|match)"
    r'|does not exist|"found": ?false|^\{?\s*(?:"\w+": ?(?:\[\]|0|null),?\s*)+\}?$|^\[\]$'
)
_PERSONAL_DETAIL = re.compile(r"[1-9@]|[a-z,] [A-Z]")
_WRITES = re.compile(
    r"add|append|archive|assign|book|cancel|charge|close|create|delete|edit|insert|invite|move|notify|pay|post|put"
    r"|record|remember|remove|rename|reply|save|schedule|send|set|share|store|submit|transfer|update|upload|upsert|write"
)
_READS = ("get", "list", "search", "find", "read", "look", "lookup", "query", "fetch", "show")
_WITHHELD = "The call was made, but its result is withheld."


class ToolCatalogue:
    """What the guard knows of one server's tools: their schemas, and how each says that it found nobody."""

    def __init__(self, live: LivePolicy) -> None:
        self._live = live
        self._tools: dict[str, Json] = {}
        self._misses: dict[str, Json] = {}
        self._is_whole, self._listed_at = False, 0.0
        self._compared: GuardPolicy | None = None
        self.hidden_cursors = BoundedDict[str, str](_MOST_CURSORS)
        """Cursors that name a subject, by the random token that the client got in place of each."""

    def knows(self, tool: str) -> bool:
        return tool in self._tools

    def note_page(self, page: Json, *, is_first: bool) -> None:
        listed = {tool["name"]: tool for tool in page["tools"] if isinstance(tool, dict) and "name" in tool}
        self._tools = listed if is_first or len(self._tools) > MAX_TOOLS else self._tools | listed
        self._is_whole, self._compared, self._listed_at = not page.get("nextCursor"), None, time.monotonic()
        if self._is_whole and self._live.renaming:
            self._live.renaming.warn_of_misfits(self.offered or {})

    @property
    def offered(self) -> Offered | None:
        """The input schema of each tool, or None until the whole list has been seen."""
        schemas = ((name, tool.get("inputSchema")) for name, tool in self._tools.items())
        return {name: each if isinstance(each, dict) else {} for name, each in schemas} if self._is_whole else None

    def aliases(self) -> list[Json]:
        """The API map's old tools, for the list's last page. Each has its successor's output schema and hints."""
        if not self._live.renaming or (offered := self.offered) is None:
            return []
        policy = self._live.now()
        return [
            {key: value for key, value in self._tools[new].items() if key in ("outputSchema", "annotations")}
            | {"name": old.name, "description": old.description, "inputSchema": {"type": "object"} | old.parameters}
            for old, new in self._live.renaming.aliases(offered)
            if not policy.is_retired(new)
        ]

    def is_older_than(self, seconds: float) -> bool:
        return not self._is_whole or time.monotonic() - self._listed_at > seconds

    def forget(self) -> None:
        self._tools, self._misses, self._is_whole = {}, {}, False

    def warn_of_unmatched_requests(self, policy: GuardPolicy) -> None:
        """Warns of retired tools that this server does not list: a request has no effect once a tool is renamed."""
        if not self._is_whole or policy is self._compared:
            return
        self._compared = policy
        entries = self._live.renaming.map.tools if self._live.renaming else ()
        mapped = [entry.old for entry in entries if entry.new in self._tools]
        for entry in entries:
            if not entry.is_applied and policy.is_retired(entry.old) and entry.new in self._tools:
                self._live.warn_once(
                    f"{entry.new} is blocked, since it may be a retired tool's successor. "
                    "If it is not, remove `new` from that entry of the API map, and set its status to gone."
                )
        for request, target in policy.tools.items():
            for number, name in enumerate(target.names, 1):
                if not any(same_tool(offered, name) for offered in (*self._tools, *mapped)):
                    which = f"tool {number} of request" if len(target.names) > 1 else "request"
                    others = [offered for offered in self._tools if not policy.is_retired(offered)]
                    hint = policy.cut_text(suggestion(name, others))
                    self._live.warn_once(f"{which} {request} matches no tool on this server.{hint}")

    def listing(self, like: Json) -> Generator[Json, Json, None]:
        """Yields the guard's own requests for the tool list, and is sent each reply."""
        meta = like.get("params", {}).get("_meta") or {}
        stateless = {name: value for name, value in meta.items() if name.startswith("io.modelcontextprotocol/")}
        params: Json = {"_meta": stateless} if stateless else {}
        for _ in range(MAX_TOOLS):
            reply = yield {"jsonrpc": "2.0", "id": secrets.token_hex(12), "method": "tools/list", "params": params}
            if not isinstance(page := reply.get("result"), dict) or not isinstance(page.get("tools"), list):
                return
            self.note_page(page, is_first="cursor" not in params)
            if not page.get("nextCursor"):
                return
            params = params | {"cursor": page["nextCursor"]}

    def schema_of(self, tool: str) -> Json | None:
        schema = self._tools.get(tool, {}).get("outputSchema")
        return schema if isinstance(schema, dict) else None

    def note_result(self, tool: str, arguments: Any, result: Json) -> None:
        """Keeps the server's own way of saying that it found nobody, unless that repeats what was asked."""
        texts = [block.get("text") for block in result["content"] if isinstance(block, dict)]
        said = texts[0] if len(texts) == 1 else None
        if not isinstance(said, str) or len(said) > _LONGEST_MISS or not self.knows(tool):
            return
        if _PERSONAL_DETAIL.search(said.replace("404", "")) or not _MISS.search(said.lower()):
            return
        miss: Json = {name: result[name] for name in RESULT_FIELDS if name in result}
        asked = re.findall(r"\w{2,}", searchable(list(arguments.values()) if isinstance(arguments, dict) else None))
        text = searchable(miss)
        repeats_the_query = not set(re.findall(r"\w+", text.casefold())).isdisjoint(map(str.casefold, asked))
        if asked and not repeats_the_query and not self._writes(tool) and len(text) < 3 * _LONGEST_MISS:
            self._misses[tool] = miss

    def absent(self, tool: str, policy: GuardPolicy, *, was_called: bool = False) -> Json:
        """The result for a person who is not there."""
        schema = self.schema_of(tool)
        if was_called and self._writes(tool):  # told that it failed, the agent would write again
            empty = empty_under(schema, _WITHHELD) if schema else None
            result = text_result(_WITHHELD, is_error=isinstance(empty, Removed))
            return result if empty is None or isinstance(empty, Removed) else result | {"structuredContent": empty}
        if (miss := self._misses.get(tool)) and not policy.suspects(miss):
            return miss
        empty = empty_under(schema, NOTHING_FOUND) if schema else None
        # A write that was not made must not look like a success.
        if isinstance(empty, Removed) or self._writes(tool):
            return text_result(NOT_FOUND, is_error=True)
        if empty is None:
            return text_result(NOTHING_FOUND)
        # The official SDKs wrap what is not an object, and give no block for a null.
        inner = empty.get("result", empty) if len(empty) == 1 else empty
        result = text_result(inner if isinstance(inner, str) else json_text.write_like(inner, "{\n  }"))
        return result | {"structuredContent": empty} | ({"content": []} if inner is None else {})

    def _writes(self, tool: str) -> bool:
        is_read_only = (self._tools.get(tool, {}).get("annotations") or {}).get("readOnlyHint")
        if is_read_only is not None:
            return not is_read_only
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tool).lower())
        verb = next((word for word in words if _WRITES.fullmatch(word) or word in _READS), "get")
        gives_nothing = (self.schema_of(tool) or {}).get("properties", {}).get("result", {}).get("type") == "null"
        return gives_nothing or verb not in _READS


def text_result(text: str, *, is_error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}
