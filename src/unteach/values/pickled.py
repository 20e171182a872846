"""Reads the plain data in a pickle from its opcodes. Nothing is unpickled: no class is looked up, no code runs."""

import io
import pickletools
import re
from typing import Any

_FLOATS = re.compile(rb"(?:G.{8})+", re.S)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_OBJECTS = {"REDUCE": 2, "NEWOBJ": 2, "NEWOBJ_EX": 3, "STACK_GLOBAL": 2}
_TUPLES = {"EMPTY_TUPLE": 0, "EMPTY_LIST": 0, "EMPTY_SET": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL = re.compile(r"(?:SHORT_)?(?:BIN)?(?:INT|LONG|UNICODE|STRING|BYTES|BYTEARRAY|FLOAT)\d?")


def read_pickle(raw: bytes) -> Any:
    """An object becomes a dict of its state, and a tuple or a set a list. Raises `ValueError` if it is malformed."""
    reader, stream = _Reader(), io.BytesIO(raw)
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name == "BINFLOAT" and (run := _FLOATS.match(raw, stream.tell())):
                # A vector is most of a point, and says nothing that can be read.
                reader.stack += [0.0] * (len(run[0]) // 9)
                stream.seek(run.end())
            reader.step(opcode.name, argument)
        return reader.stack[-1]
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError from error


class _Reader:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        if _LITERAL.fullmatch(name) or name in _CONSTANTS:
            self.stack.append(_CONSTANTS.get(name, argument))
        elif name == "MARK":
            self._marks.append(len(self.stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif name.endswith("GET"):
            self.stack.append(self._memo[argument])
        elif name not in ("PROTO", "FRAME", "STOP"):
            self._build(name)

    def _build(self, name: str) -> None:
        if name in _TUPLES or name in ("TUPLE", "FROZENSET"):
            self.stack.append(self._take(_TUPLES.get(name)))
        elif name in ("EMPTY_DICT", "GLOBAL"):
            self.stack.append({})
        elif name in _OBJECTS:
            arguments = self._take(_OBJECTS[name])[1:]
            self.stack.append({"arguments": arguments} if name != "STACK_GLOBAL" and any(arguments) else {})
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items, target = self._take(1 if name == "APPEND" else None), self.stack[-1]
            (target if isinstance(target, list) else target.setdefault("items", [])).extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(2 if name == "SETITEM" else None)
            self.stack[-1].update(zip(map(str, items[::2]), items[1::2], strict=True))
        elif name == "BUILD":
            state = self.stack.pop()
            self.stack[-1].update(state.get("__dict__", state) if isinstance(state, dict) else {"state": state})
            if isinstance(state, dict) and state.get("__pydantic_extra__"):
                self.stack[-1].update(state["__pydantic_extra__"])
        else:
            raise ValueError(name)

    def _take(self, count: int | None) -> list[Any]:
        """The top `count` items, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        taken, self.stack[start:] = self.stack[start:], []
        return taken
