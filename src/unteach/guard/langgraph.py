"""Guards LangGraph's tool node, message history, checkpointers and stores."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore, Op, PutOp, Result
from langgraph.types import Command

from unteach.core.errors import UnreadableError
from unteach.guard.writes import WriteFilter
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.calls import answer_instead, as_plain, shown
from unteach.policy.history import for_a_model
from unteach.policy.live import LivePolicy
from unteach.policy.rules import NOTHING_FOUND
from unteach.recognition.eraser import RecordEraser, cut_channels
from unteach.values.calls import calls_answered, calls_made
from unteach.values.links import owners_of
from unteach.values.owners import ids_in_item, ids_in_thread
from unteach.values.packed import pack, unpack
from unteach.values.removed import Removed

Arguments = dict[str, Any]


def tool_node(tools: Sequence[Any], live: LivePolicy, options: dict[str, Any]) -> ToolNode:
    theirs, theirs_async = options.pop("wrap_tool_call", None), options.pop("awrap_tool_call", None)

    # The user's own wrapper goes outside, since it may change the call.
    def wrap(request: Any, execute: Callable[[Any], Any]) -> Any:
        def guarded(request: Any) -> Any:
            return _refusal(request, live) or _shown(execute(request), live)

        return theirs(request, guarded) if theirs else guarded(request)

    async def wrap_async(request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        async def guarded(request: Any) -> Any:
            return _refusal(request, live) or _shown(await execute(request), live)

        return await (theirs_async(request, guarded) if theirs_async else guarded(request))

    is_sync_only = theirs and not theirs_async
    return ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=None if is_sync_only else wrap_async, **options)


def history(messages: Sequence[Any], live: LivePolicy) -> list[BaseMessage]:
    originals = [_without_named_extras(message, live) for message in convert_to_messages(messages)]
    rows = [convert_to_openai_messages([message]) for message in originals]
    original_of = {id(each[0]): message for each, message in zip(rows, originals, strict=True) if len(each) == 1}
    cleaned = for_a_model([row for each in rows for row in each], live.now())
    return [original_of.get(id(row)) or convert_to_messages([row])[0] for row in cleaned]


def _without_named_extras(message: BaseMessage, live: LivePolicy) -> BaseMessage:
    """Drops the `additional_kwargs` that name a subject. Providers keep reasoning and copies of calls there."""
    extras = {name: value for name, value in message.additional_kwargs.items() if shown(live, value) is value}
    is_same = len(extras) == len(message.additional_kwargs)
    return message if is_same else message.model_copy(update={"additional_kwargs": extras})


def _refusal(request: Any, live: LivePolicy) -> ToolMessage | None:
    call = request.tool_call
    if (text := answer_instead(live, call["name"], call["args"], _call_history(request.state, call))) is None:
        return None
    status = "success" if text == NOTHING_FOUND else "error"
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


def _call_history(state: Any, call: dict[str, Any]) -> CallSequenceTracker | None:
    """The conversation's other calls, or None if the state lacks them. Parallel calls in one message all count."""
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    listed = [each for each in messages if isinstance(each, BaseMessage | dict)] if isinstance(messages, list) else []
    calling = (each for each in listed if not isinstance(each, dict) or each.get("tool_calls"))
    made = [each for message in convert_to_messages(calling) for each in getattr(message, "tool_calls", ())]
    if not any(each["id"] == call["id"] for each in made):
        return None
    others = (each for each in made if each["id"] != call["id"] or each["name"] != call["name"])
    return CallSequenceTracker([(each["name"], each["args"]) for each in others])


def _shown(result: Any, live: LivePolicy) -> Any:
    if isinstance(result, ToolMessage):
        content, artifact = shown(live, result.content), shown(live, result.artifact)
        if content is result.content and artifact is result.artifact:
            return result
        if artifact is NOTHING_FOUND:  # the text sums up a record that was the subject's
            content, artifact = (NOTHING_FOUND if content is result.content else content), None
        content = content if isinstance(content, str | list) else json.dumps(content, ensure_ascii=False)
        return result.model_copy(update={"content": content, "artifact": artifact})
    if isinstance(result, Command):
        is_state = isinstance(result.update, dict)
        return replace(result, update=_update(result.update, live) if is_state else _shown(result.update, live))
    if isinstance(result, list) and any(isinstance(item, BaseMessage | Command) for item in result):
        return [_shown(item, live) for item in result]
    if isinstance(result, BaseMessage):
        return result.model_copy(update={"content": shown(live, result.content)})
    return shown(live, result)


def _update(update: Any, live: LivePolicy) -> dict[str, Any]:
    """Filters a state update. Channels other than messages count as one record; if that is removed, none is updated."""
    said = {name: _shown(value, live) for name, value in update.items() if _holds_messages(value)}
    others = {name: value for name, value in update.items() if name not in said}
    if (new := shown(live, others)) is others or not isinstance(new, dict):
        return said | (others if new is others else {})
    return said | {name: others[name] if value == as_plain(others[name]) else value for name, value in new.items()}


def _holds_messages(value: Any) -> bool:
    return any(isinstance(item, BaseMessage) for item in (value if isinstance(value, list) else [value]))


def guard_memory(memory: Any, live: LivePolicy) -> Any:
    if isinstance(memory, BaseStore):
        return _GuardedStore(memory, WriteFilter(live))
    checkpoints = _CheckpointFilter(memory, WriteFilter(live))
    for names, rewrite in ((("put", "aput"), checkpoints.put), (("put_writes", "aput_writes"), checkpoints.put_writes)):
        for name in names:
            setattr(memory, name, _rewriting(getattr(memory, name), rewrite))
    return memory


class _CheckpointFilter:
    """Each method rewrites the arguments of a checkpointer's write, and returns false to skip the write."""

    def __init__(self, saver: Any, writes: WriteFilter) -> None:
        serializers = (saver.serde, getattr(saver.serde, "serde", None))  # an encrypting one holds a plain one
        self._serde = next((each for each in serializers if isinstance(each, JsonPlusSerializer)), JsonPlusSerializer())
        self._writes = writes

    def put(self, given: Arguments) -> bool:
        config, checkpoint = given["config"], given["checkpoint"]
        if self._is_owned(config, checkpoint["channel_values"]):
            return False
        given["checkpoint"] = checkpoint | {"channel_values": self._cut(checkpoint["channel_values"], config)}
        given["metadata"] = self._cut(given["metadata"], config)
        # A saver copies the run's own settings into the metadata.
        for part in ("configurable", "metadata"):
            texts = {k: v for k, v in (config.get(part) or {}).items() if isinstance(v, str) and k != "thread_id"}
            if (new := self._cut(texts, config)) is not texts:
                given["config"] = given["config"] | {part: config[part] | dict.fromkeys(texts, "") | new}
        return True

    def put_writes(self, given: Arguments) -> bool:
        if self._is_owned(given["config"], dict(given["writes"])):
            return False
        cut = (self._cut({channel: value}, given["config"]) for channel, value in given["writes"])
        messages = list(_messages(value for _, value in given["writes"]))
        made, answered = ({each for m in messages for each in ids(m)} for ids in (calls_made, calls_answered))
        with self._writes.in_order(made, answered):
            given["writes"] = [write for each in cut for write in each.items()]
        return True

    def _is_owned(self, config: Any, state: dict[str, Any]) -> bool:
        thread, start = config["configurable"]["thread_id"], state.get("__start__")
        places = (config["configurable"], config.get("metadata") or {}, state, start if isinstance(start, dict) else {})
        owners = next(filter(None, map(owners_of, places)), [])
        return self._writes.is_owned(owners, thread) or self._writes.is_owned(ids_in_thread(thread))

    def _cut(self, state: dict[str, Any], config: Any) -> Any:
        return self._writes.cut(state, self._cut_packed, config["configurable"]["thread_id"])

    def _cut_packed(self, state: dict[str, Any], eraser: RecordEraser) -> Any:
        """Cuts the state in its stored form, so that the result is the same as an erasure's."""
        kind, raw = self._serde.dumps_typed(state)
        if kind != "msgpack":
            if eraser.value(raw) is not raw:
                raise UnreadableError("names the subject and cannot be edited")
            return state
        new = cut_channels(plain := unpack(raw), eraser)
        if new is plain:
            return state
        changed = {name: value for name, value in new.items() if value is not plain[name]}
        return {name: state[name] for name in new} | self._serde.loads_typed((kind, pack(changed)))


def _messages(values: Iterable[Any]) -> Iterator[Mapping[str, Any]]:
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, BaseMessage | dict):
                yield item if isinstance(item, dict) else vars(item)


def _rewriting(method: Callable[..., Any], rewrite: Callable[[Arguments], bool]) -> Callable[..., Any]:
    signature = inspect.signature(method)

    def skipped(given: Arguments) -> Any:
        place = {name: given["config"]["configurable"].get(name, "") for name in ("thread_id", "checkpoint_ns")}
        return {"configurable": place | {"checkpoint_id": given["checkpoint"]["id"]}} if "checkpoint" in given else None

    @functools.wraps(method)
    def write(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        return method(*bound.args, **bound.kwargs) if rewrite(bound.arguments) else skipped(bound.arguments)

    @functools.wraps(method)
    async def write_async(*arguments: Any, **options: Any) -> Any:
        return await done if inspect.isawaitable(done := write(*arguments, **options)) else done

    return write_async if inspect.iscoroutinefunction(method) else write


class _GuardedStore(BaseStore):
    """A LangGraph store that filters each item before it is written."""

    def __init__(self, inner: BaseStore, writes: WriteFilter) -> None:
        self._inner, self._writes = inner, writes
        self.supports_ttl, self.ttl_config = inner.supports_ttl, inner.ttl_config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        allowed = list(map(self._allowed, ops))
        return _in_place(allowed, self._inner.batch([op for op in allowed if op is not None]))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        allowed = list(map(self._allowed, ops))
        return _in_place(allowed, await self._inner.abatch([op for op in allowed if op is not None]))

    def _allowed(self, op: Op) -> Op | None:
        """The operation to run, or None for an item that is all about a subject. The key's old value then stays."""
        if not isinstance(op, PutOp) or op.value is None:
            return op
        return None if self._writes.is_owned(ids_in_item(op.namespace, op.key)) else self._cut(op)

    def _cut(self, op: PutOp) -> PutOp | None:
        def cut(op: PutOp, eraser: RecordEraser) -> PutOp | None:
            if eraser.mentions(".".join(op.namespace)) or eraser.mentions(op.key):
                return None
            new = eraser.value(plain := as_plain(op.value))
            return op if new is plain else None if isinstance(new, Removed) else op._replace(value=new)

        return cast(PutOp | None, self._writes.cut(op, cut))


def _in_place(allowed: list[Op | None], results: list[Result]) -> list[Result]:
    remaining = iter(results)
    return [None if op is None else next(remaining) for op in allowed]
