"""Which codec turns some bytes into text."""

import codecs
import re
from collections.abc import Collection

from charset_normalizer import CharsetMatch, from_bytes

CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1254", "cp1253", "cp1257", "cp1255", "cp1256", "mac_roman"),
    *("iso8859_2", "iso8859_15", "koi8_r", "cp850", "cp866", "cp932", "gb18030", "cp949", "cp950", "euc_jp"),
)
"""The commonest first, which settles a tie."""
WIDE = ("utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be")

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_MOST_CHAOS = 0.3


def codec_of(raw: bytes, hint: Collection[str] = (), *, is_sample: bool = False) -> str | None:
    """None if the bytes are not text. Try formats such as MessagePack first, since a short one can pass for text.

    The codec leaves a byte-order mark in the text, so that encoding gives the same bytes back. Damaged UTF-8 is still
    UTF-8, and fails when it is decoded. `hint` has the code pages in which the bytes are known to spell a word.
    """
    if marked := next((codec for codec in WIDE if raw.startswith("\ufeff".encode(codec))), None):
        return marked
    is_wide = raw.count(0, 0, 4_096) > len(raw[:4_096]) // 20
    if not is_wide and _is_utf8(raw, is_sample):
        return "utf-8"
    if is_sample:
        raw = _whole_characters(raw, is_wide)
    candidates = WIDE if is_wide else [codec for codec in CODE_PAGES if codec in hint or not hint]
    matches = from_bytes(raw, threshold=10, cp_isolation=list(candidates), preemptive_behaviour=False)
    ranked = sorted(
        (_chaos(match, codec), candidates.index(codec), codec, str(match))
        for match in matches
        for codec in match.could_be_from_charset
        if codec in candidates and _is_text(str(match), is_wide)
    )
    for chaos, _, codec, text in ranked:
        # Some codecs have two ways to write a character, and a rewrite must keep the bytes.
        if (chaos < _MOST_CHAOS or codec in hint) and text.encode(codec, "replace") == raw:
            return codec
    return "utf-8" if is_wide and _is_utf8(raw, is_sample) else None


def _whole_characters(sample: bytes, is_wide: bool) -> bytes:
    if not is_wide:
        return sample[: sample.rfind(b"\n") + 1 or None]
    end = len(sample) // 4 * 4
    while end and any(0xD8 <= byte <= 0xDB for byte in sample[end - 2 : end]):  # the first half of a surrogate pair
        end -= 4
    return sample[:end]


def _is_utf8(raw: bytes, is_sample: bool) -> bool:
    if raw.isascii():
        return _is_text(raw[:4_096].decode())
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(raw, final=not is_sample)
    damaged = text.count("\ufffd") - raw.count("\ufffd".encode())
    return _is_text(text[:4_096]) and (not damaged or 2 * damaged <= _beyond_ascii(text))


def _is_text(text: str, is_wide: bool = False) -> bool:
    head = text[:4_096]
    if is_wide and _beyond_ascii(head) > 0.9 * len(head):  # nearly any two bytes are some character of UTF-16
        return False
    return len(_CONTROL.findall(head)) <= len(head) // 50 + (1 if len(head) > 16 else 0)


def _chaos(match: CharsetMatch, codec: str) -> float:
    """The detector's score, with a bonus for Excel's Windows-1252. The fewer the distinct letters, the larger it is."""
    if codec != "cp1252":
        return match.chaos
    return match.chaos - 0.03 - 2.5 / max(_beyond_ascii("".join(set(str(match)))), 1)


def _beyond_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))
