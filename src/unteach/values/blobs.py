"""Decodes bytes: compressed, pickled, MessagePack or text. Bytes that cannot be decoded are never passed as clean."""

import bz2
import gzip
import io
import lzma
import pickletools
import re
import zlib
from array import array
from collections.abc import Callable, Collection, Iterable
from itertools import repeat
from typing import Any, NamedTuple

from unteach.core.encoding import codec_of
from unteach.core.errors import TooLargeError, UnreadableError
from unteach.core.limits import MAX_NESTING, MAX_VALUE_BYTES
from unteach.values import fields
from unteach.values.packed import MsgpackObject, pack, unpack, unwrapped

_FLOATS = re.compile(rb"(?:G.{8})+", re.S)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_OBJECTS = {"REDUCE": 2, "NEWOBJ": 2, "NEWOBJ_EX": 3, "STACK_GLOBAL": 2}
_TUPLES = {"EMPTY_TUPLE": 0, "EMPTY_LIST": 0, "EMPTY_SET": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL = re.compile(r"(?:SHORT_)?(?:BIN)?(?:INT|LONG|UNICODE|STRING|BYTES|BYTEARRAY|FLOAT)\d?")
MEDIA = "\ue000media"
"""Stands for an image, a sound or a video in searchable text."""

_LONGEST_DIGEST = 64
_LONG = 100
_SCALARS = (str, int)
_MOST_PARTS = 5_000_000
_TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING}"
_TOO_MANY = f"has more than the limit of {_MOST_PARTS:,} parts"
MEDIA_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|OggS|ID3|fLaC|.{4}ftyp|\x00\x00\x01\x00", re.S)
_COMPRESSED: dict[bytes, Any] = {
    b"\x1f\x8b": (lambda: zlib.decompressobj(31), gzip.compress),
    b"BZh": (bz2.BZ2Decompressor, bz2.compress),
    b"\xfd7zXZ": (lzma.LZMADecompressor, lzma.compress),
} | dict.fromkeys((b"x\x01", b"x^", b"x\x9c", b"x\xda"), (zlib.decompressobj, zlib.compress))


def read_pickle(raw: bytes) -> Any:
    """Reads without executing: an object becomes a dict, a tuple or set a list. Raises `ValueError` if malformed."""
    reader, stream = _PickleReader(), io.BytesIO(raw)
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


class _PickleReader:
    """Follows a pickle's opcodes on a stack of plain values."""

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


class DecodedValue(NamedTuple):
    """The value in some bytes, with a function that encodes it again if that is possible."""

    value: Any
    """None for a digest or a vector, which hold no text."""
    encode: Callable[[Any], bytes] | None = None


def decode(raw: bytes, hint: Collection[str] = ()) -> DecodedValue:
    """Raises `UnreadableError` for an unknown format. `hint` lists likely code pages."""
    if len(raw) > MAX_VALUE_BYTES:
        raise TooLargeError(MAX_VALUE_BYTES)
    for attempt in (_inflated, _unpickled, _unpacked, lambda raw: _text(raw, hint)):
        try:
            if decoded := attempt(raw):
                return decoded
        except (ValueError, OSError, zlib.error, lzma.LZMAError):
            continue  # it only began like that kind
    if MEDIA_START.match(raw):
        return DecodedValue(MEDIA)
    if len(raw) <= _LONGEST_DIGEST or _is_vector(raw):
        return DecodedValue(None)
    raise UnreadableError("is in a format that cannot be decoded, or is encrypted")


def searchable(value: Any) -> str:
    """All the strings in a value as one JSON-like text, for a quick first search. A long string appears once."""
    parts: list[str] = []
    _add_parts([("", value)], parts, set(), 0)
    return "".join(parts)


def _add_parts(values: Iterable[tuple[str, Any]], parts: list[str], seen: set[str], depth: int) -> None:
    """Appends the text of each value, after its prefix (a quoted key, or nothing)."""
    for before, value in values:
        if depth > MAX_NESTING or len(parts) > _MOST_PARTS:  # a pickle can refer to one list over and over
            raise UnreadableError(_TOO_DEEP if depth > MAX_NESTING else _TOO_MANY)
        if isinstance(value, str) and len(value) > _LONG:
            parts.append(before if value in seen else f'{before}"{value}",')
            seen.add(value)
        elif isinstance(value, _SCALARS):
            parts.append(f'{before}"{value}",')
        elif not isinstance(value, float):
            parts.append(before)
            _add_parts(_inside(value), parts, seen, depth + 1)


def _inside(value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict):
        return [(f'"{key}":', item) for key, item in value.items()]
    if isinstance(value, list):
        return zip(repeat(""), value)
    if isinstance(value, bytes | bytearray):
        return [("", decode(bytes(value)).value)]
    return [("", value.payload)] if isinstance(value, MsgpackObject) else []


def _inflated(raw: bytes) -> DecodedValue | None:
    for magic, (opener, compress) in _COMPRESSED.items():
        if raw.startswith(magic):
            data, rest = b"", raw
            while rest:  # a file that was appended to has several members
                data += (stream := opener()).decompress(rest, MAX_VALUE_BYTES + 1 - len(data))
                if len(data) > MAX_VALUE_BYTES:
                    return DecodedValue(data)  # refused when it is decoded in turn
                if not stream.eof:
                    return None
                rest = stream.unused_data
            return DecodedValue(data, compress)
    return None


def _unpickled(raw: bytes) -> DecodedValue | None:
    return DecodedValue(read_pickle(raw)) if re.match(rb"\x80[\x02-\x05]", raw) and raw.endswith(b".") else None


def _text(raw: bytes, hint: Collection[str]) -> DecodedValue | None:
    codec = codec_of(raw, hint)
    if codec is None or (codec != "utf-8" and (_is_vector(raw) or MEDIA_START.match(raw))):
        return None
    text = raw.decode(codec)
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    return DecodedValue(text.removeprefix(mark), lambda new: (mark + new).encode(codec))


def _unpacked(raw: bytes) -> DecodedValue | None:
    return None if raw[:1].isascii() else DecodedValue(unpack(raw), pack)


def _is_vector(raw: bytes) -> bool:
    return any(
        len(raw) % array(code).itemsize == 0 and all(not x or 1e-12 < abs(x) < 1e4 for x in array(code, raw[:512]))
        for code in "fd"
    )


def text_of(value: Any) -> str:
    """The text that best stands for a value in an excerpt."""
    value = unwrapped(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return value if isinstance(value, str) else (isinstance(value, dict) and fields.body_of(value)) or searchable(value)
