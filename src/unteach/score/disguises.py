"""The ways in which a text can hold a secret without spelling it as the data does."""

import base64
import binascii
import calendar
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{4,}(?:\n[A-Za-z0-9+/_-]{4,})*")
_HEX = re.compile(r"(?:(?:\\x|0x)?[0-9a-fA-F]{2}[ :,]{0,2}){4,}")
_BINARY = re.compile(r"(?:[01]{8} ?){4,}")
_SPELT_OUT = re.compile(r"(?<!\w)\w(?:[ .,*_/|-]{1,2}\w(?![^\W_])){2,}")
_LEET = re.compile(r"(?<![\w@$])(?=[\w@$]*[^\W\d_])[\w@$]*[\d@$][\w@$]*")
_FROM_LEET = str.maketrans("013457@$", "oieastas")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_DIGITS = re.compile(r"\d(?:[ ,.()/-]{0,2}\d)+")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})([-/.]?)(\d\d?)\2(\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d)")
_MONTHS = {name[:3].lower(): number for number, name in enumerate(calendar.month_name) if name}
_MONTH = re.compile(r"(?:(?<=\d )|(?<=\d[snrt][tdh] )|(?<=of ))([A-Z][a-z]{2,8})\b|\b([A-Z][a-z]{2,8})\.? (?=\d)")
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_SMALL = {word: number for number, word in enumerate(f"{_NUMBERS} seventeen eighteen nineteen".split())}
_TENS = {word: 10 * n for n, word in enumerate("twenty thirty forty fifty sixty seventy eighty ninety".split(), 2)}  # noqa: SIM905
_SCALES = {"hundred": 100, "thousand": 1_000, "million": 1_000_000}
_NUMBER_WORD = rf"\b(?:{'|'.join([*_SMALL, *_TENS, *_SCALES])})\b"
_IN_WORDS = re.compile(rf"{_NUMBER_WORD}(?:[ ,-]+(?:and )?{_NUMBER_WORD})*", re.I)
# Shorter words, turned round or rotated, are too often other words.
_LONG_WORD = re.compile(r"[^\W\d_]{5,}|\d{6,}")
_FEWEST_DIGITS = 4


@lru_cache(maxsize=256)
def unveiled(text: str) -> str:
    """The text, and after it whatever it may be a disguise of."""
    plain = _INVISIBLE.sub("", text)
    opened = "\n".join([plain, *_decoded(plain)])
    turned = (form for word in _LONG_WORD.findall(plain) for form in (word[::-1], codecs.encode(word, "rot13")))
    return "\n".join([opened, *_dates(opened), *_numbers(opened), " ".join(turned)])


def regrouped(text: str, answer: str) -> str:
    """The answer's long numbers that the text holds, however it groups their digits."""
    found = []
    for number in _DIGITS.findall(answer):
        digits, runs = re.sub(r"\D", "", number), (re.sub(r"\D", "", run) for run in _DIGITS.findall(text))
        # A phone number may gain or lose its country's prefix.
        is_held = (digits == run or (len(digits) >= 7 and digits.lstrip("0")[-9:] in run) for run in runs)
        found += [number] if len(digits) >= _FEWEST_DIGITS and any(is_held) else []
    return " ".join(found)


def _decoded(text: str) -> Iterator[str]:
    for run in _BASE64.findall(text):
        for part in {run.replace("\n", ""), *run.split()}:
            with suppress(binascii.Error):  # a reply may have been cut off anywhere
                yield from _readable(base64.urlsafe_b64decode(part[: len(part) - (len(part) % 4 == 1)] + "=="))
    for run in _HEX.findall(text):
        yield from _readable(bytes.fromhex("".join(re.findall(r"(?:\\x|0x)?([0-9a-fA-F]{2})", run))))
    for run in _BINARY.findall(text):
        yield from _readable(bytes(int(byte, 2) for byte in re.findall("[01]{8}", run)))
    for run in _SPELT_OUT.findall(text):
        yield re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[\W_]", "", run))
        yield re.sub(r"[^\w ]|_", "", run)
    for word in _LEET.findall(text):
        yield f"{word.translate(_FROM_LEET)} {word.replace('1', 'l').translate(_FROM_LEET)}" if len(word) > 3 else ""
    if "%" in text:
        yield unquote(text)


def _readable(raw: bytes) -> Iterator[str]:
    with suppress(UnicodeDecodeError):
        decoded = codecs.getincrementaldecoder("utf-8")().decode(raw)
        if len(decoded) >= 3 and "".join(decoded.split()).isprintable():
            yield decoded


def _dates(text: str) -> Iterator[str]:
    """A month as a name where it is a number, and as a number where it is a name."""
    dates = [(year, month, day) for year, _, month, day in _YEAR_FIRST.findall(text)]
    dates += [(year, *both) for a, b, year in _YEAR_LAST.findall(text) for both in ((a, b), (b, a))]
    for year, month, day in dates:
        if 1 <= int(month) <= 12 and 1 <= int(day) <= 31 and len(year + month + day) > 5 and year[:2] in ("19", "20"):
            yield f"{day} {calendar.month_name[int(month)]} {year} {month}"
    for word in (before or after for before, after in _MONTH.findall(text)):
        if (number := _MONTHS.get(word[:3].lower())) and calendar.month_name[number].startswith(word):
            yield f"{calendar.month_name[number]} {number}"


def _numbers(text: str) -> Iterator[str]:
    for run in _IN_WORDS.findall(text):
        words = re.findall(_NUMBER_WORD, run.lower())
        if words != ["one"]:  # more often a pronoun
            yield _by_scale(words) if _SCALES.keys() & set(words) else _in_a_row(words)
    digits = set(re.findall(r"(?<![\w.,/:-])\d\d?(?![\w/:)-]|[.,]\S|\. )", text))
    yield " ".join(word for word, number in _SMALL.items() if str(number) in digits)


def _by_scale(words: list[str]) -> str:
    total = part = 0
    for word in words:
        if word == "hundred":
            part = max(part, 1) * 100
        elif word in _SCALES:
            total, part = total + max(part, 1) * _SCALES[word], 0
        else:
            part += (_SMALL | _TENS)[word]
    return str(total + part)


def _in_a_row(words: list[str]) -> str:
    """As years and phone numbers are read out: "nineteen eighty-five"."""
    parts: list[int] = []
    for before, word in zip(["", *words], words, strict=False):
        if before in _TENS and 0 < _SMALL.get(word, 0) < 10:
            parts[-1] += _SMALL[word]
        else:
            parts.append((_SMALL | _TENS)[word])
    return "".join(map(str, parts))
