"""Works out what bytes hold. What cannot be read is said to be so, and is never passed as clean."""

import bz2
import gzip
import lzma
import re
import zlib
from array import array
from collections.abc import Callable, Collection, Iterable
from itertools import repeat
from typing import Any, NamedTuple

from unteach.core.encoding import codec_of
from unteach.core.limits import MAX_NESTING, MAX_VALUE_BYTES
from unteach.values.errors import TooLargeError, UnreadableError
from unteach.values.packed import Packed, pack, unpack
from unteach.values.pickled import read_pickle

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


class Decoded(NamedTuple):
    value: Any
    """None for a digest or a vector, which hold no text."""
    encode: Callable[[Any], bytes] | None = None


def decode(raw: bytes, hint: Collection[str] = ()) -> Decoded:
    """`hint` is for `codec_of`."""
    if len(raw) > MAX_VALUE_BYTES:
        raise TooLargeError(MAX_VALUE_BYTES)
    for attempt in (_inflated, _unpickled, _unpacked, lambda raw: _text(raw, hint)):
        try:
            if decoded := attempt(raw):
                return decoded
        except (ValueError, OSError, zlib.error, lzma.LZMAError):
            continue  # it only began like that kind
    if MEDIA_START.match(raw):
        return Decoded(MEDIA)
    if len(raw) <= _LONGEST_DIGEST or _is_vector(raw):
        return Decoded(None)
    raise UnreadableError("is in a format that cannot be decoded, or is encrypted")


def searchable(value: Any) -> str:
    """Every text in a decoded value, quoted as JSON would, for a first quick search. A long one is given once."""
    parts: list[str] = []
    _add_parts([("", value)], parts, set(), 0)
    return "".join(parts)


def _add_parts(values: Iterable[tuple[str, Any]], parts: list[str], seen: set[str], depth: int) -> None:
    """Each value comes with what stands before it."""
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
    return [("", value.payload)] if isinstance(value, Packed) else []


def _inflated(raw: bytes) -> Decoded | None:
    for magic, (opener, compress) in _COMPRESSED.items():
        if raw.startswith(magic):
            data, rest = b"", raw
            while rest:  # a file that was appended to has several members
                data += (stream := opener()).decompress(rest, MAX_VALUE_BYTES + 1 - len(data))
                if len(data) > MAX_VALUE_BYTES:
                    return Decoded(data)  # refused when it is decoded in turn
                if not stream.eof:
                    return None
                rest = stream.unused_data
            return Decoded(data, compress)
    return None


def _unpickled(raw: bytes) -> Decoded | None:
    return Decoded(read_pickle(raw)) if re.match(rb"\x80[\x02-\x05]", raw) and raw.endswith(b".") else None


def _text(raw: bytes, hint: Collection[str]) -> Decoded | None:
    codec = codec_of(raw, hint)
    if codec is None or (codec != "utf-8" and (_is_vector(raw) or MEDIA_START.match(raw))):
        return None
    text = raw.decode(codec)
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    return Decoded(text.removeprefix(mark), lambda new: (mark + new).encode(codec))


def _unpacked(raw: bytes) -> Decoded | None:
    return None if raw[:1].isascii() else Decoded(unpack(raw), pack)


def _is_vector(raw: bytes) -> bool:
    return any(
        len(raw) % array(code).itemsize == 0 and all(not x or 1e-12 < abs(x) < 1e4 for x in array(code, raw[:512]))
        for code in "fd"
    )
