"""MessagePack, as LangGraph writes it. Objects stay as plain data, so no class of the user's is imported."""

import re
from dataclasses import dataclass
from typing import Any

import msgpack

from unteach.core.errors import UnreadableError
from unteach.core.limits import MAX_NESTING

# LangGraph's extension codes. Those up to 5 hold [module, class, payload, ...].
_LAST_OBJECT_CODE, _POSITIONAL, _ARRAY, _SNAPSHOT, _TRANSCRIPT = 5, 1, 6, 7, 8


@dataclass(frozen=True)
class MsgpackObject:
    """An object in LangGraph's MessagePack. `head` and `tail` hold its module, class and other framing."""

    code: int
    head: list[Any]
    payload: Any
    tail: list[Any]

    @property
    def is_positional(self) -> bool:
        """Whether the payload is a constructor's arguments, of which none may be dropped."""
        return self.code == _POSITIONAL

    @property
    def is_array(self) -> bool:
        """Whether it is a NumPy array. Its payload then lists its strings, and it is written back unchanged."""
        return self.code == _ARRAY


def unwrapped(value: Any) -> Any:
    return value.payload if isinstance(value, MsgpackObject) else value


def unpack(raw: bytes, depth: int = 0) -> Any:
    """Raises `ValueError` for what is not MessagePack."""

    def extension(code: int, data: bytes) -> Any:
        if depth >= MAX_NESTING:
            raise UnreadableError(f"is nested deeper than the limit of {MAX_NESTING}")
        if code == _ARRAY and (texts := _texts_of_array(data)):
            return MsgpackObject(code, [], texts, [data])
        if code in (_ARRAY, _TRANSCRIPT):
            return msgpack.ExtType(code, data)
        inner = unpack(data, depth + 1)
        if code <= _LAST_OBJECT_CODE and isinstance(inner, list) and len(inner) > 2:
            return MsgpackObject(code, inner[:2], inner[2], inner[3:])
        if code == _SNAPSHOT:
            return MsgpackObject(code, [], inner, [])
        raise ValueError(code)

    try:
        return msgpack.unpackb(raw, ext_hook=extension, strict_map_key=False, object_pairs_hook=_object)
    except (TypeError, msgpack.UnpackException) as error:
        raise ValueError from error


def _texts_of_array(data: bytes) -> list[str]:
    """NumPy pads each text with zeros to one width. An array of numbers has none."""
    dtype, _, _, cells = msgpack.unpackb(data)
    if not (kind := re.fullmatch(r"([<>|])([US])([1-9]\d*)", str(dtype))):
        return []
    encoding = "utf-8" if kind[2] == "S" else "utf-32-be" if kind[1] == ">" else "utf-32-le"
    width = int(kind[3]) * (1 if kind[2] == "S" else 4)
    return [cells[at : at + width].decode(encoding, "replace").rstrip("\0") for at in range(0, len(cells), width)]


def _object(pairs: Any) -> dict[Any, Any]:
    return {tuple(key) if isinstance(key, list) else key: value for key, value in pairs}


def pack(value: Any) -> bytes:
    def extension(item: MsgpackObject) -> msgpack.ExtType:
        if item.is_array:
            return msgpack.ExtType(item.code, item.tail[0])
        return msgpack.ExtType(item.code, pack([*item.head, item.payload, *item.tail] if item.head else item.payload))

    return bytes(msgpack.packb(value, default=extension))
