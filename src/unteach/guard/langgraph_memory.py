"""LangGraph's checkpointers and stores, so that neither takes a subject back in."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, Op, PutOp, Result

from unteach.core.errors import UnreadableError
from unteach.guard.writes import Writes
from unteach.policy.calls import as_plain
from unteach.policy.live import LivePolicy
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.states import cut_channels, ids_in_item, ids_in_thread
from unteach.values.calls import calls_answered, calls_made
from unteach.values.links import owners_of
from unteach.values.packed import pack, unpack
from unteach.values.removed import Removed

Arguments = dict[str, Any]


def guard_memory(memory: Any, live: LivePolicy) -> Any:
    if isinstance(memory, BaseStore):
        return _GuardedStore(memory, Writes(live))
    checkpoints = _Checkpoints(memory, Writes(live))
    for names, rewrite in ((("put", "aput"), checkpoints.put), (("put_writes", "aput_writes"), checkpoints.put_writes)):
        for name in names:
            setattr(memory, name, _rewriting(getattr(memory, name), rewrite))
    return memory


class _Checkpoints:
    """Each method rewrites the arguments of a write, and gives false if it is not to be made at all."""

    def __init__(self, saver: Any, writes: Writes) -> None:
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

    def _cut_packed(self, state: dict[str, Any], cutter: RecordEraser) -> Any:
        """As it would be stored, so that the cut is the same as an erasure's."""
        kind, raw = self._serde.dumps_typed(state)
        if kind != "msgpack":
            if cutter.value(raw) is not raw:
                raise UnreadableError("names the subject and cannot be edited")
            return state
        new = cut_channels(plain := unpack(raw), cutter)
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
    def __init__(self, inner: BaseStore, writes: Writes) -> None:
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
        """An item that would be all about the subject is not written. What was under its key stays."""
        if not isinstance(op, PutOp) or op.value is None:
            return op
        return None if self._writes.is_owned(ids_in_item(op.namespace, op.key)) else self._cut(op)

    def _cut(self, op: PutOp) -> PutOp | None:
        def cut(op: PutOp, cutter: RecordEraser) -> PutOp | None:
            if cutter.mentions(".".join(op.namespace)) or cutter.mentions(op.key):
                return None
            new = cutter.value(plain := as_plain(op.value))
            return op if new is plain else None if isinstance(new, Removed) else op._replace(value=new)

        return cast(PutOp | None, self._writes.cut(op, cut))


def _in_place(allowed: list[Op | None], results: list[Result]) -> list[Result]:
    remaining = iter(results)
    return [None if op is None else next(remaining) for op in allowed]
