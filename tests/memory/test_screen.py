"""The quick screen of a large batch never rules out a text that the full search would find something in."""

import json
from html import escape
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from unteach.core.target import Subject
from unteach.values.search import SubjectSearch

SUBJECTS = [
    Subject("Ilse Müller", ("ilse.m@example.org", "+49 30 1234567"), user_ids=["u-17"]),
    Subject("Émile O'Connell", user_ids=["42"]),
    Subject("Иван Петров"),
    Subject("王小明"),
]
NAMES = [name for subject in SUBJECTS for name in subject.names] + ["Müller", "MUELLER", "Émile", '{"user_id": 42}']
FILLER = "The parcel was sent on Tuesday. " * 4_000


def as_code_points(text):
    return "".join(f"\\u{ord(character):04x}" for character in text)


def in_full_width(text):
    return "".join(chr(ord(each) + 0xFEE0) if each.isascii() and each.isalpha() else each for each in text)


def in_bold(text):
    return "".join(chr(0x1D41A + ord(each) - ord("a")) if "a" <= each <= "z" else each for each in text)


WRITINGS = st.sampled_from(
    [
        *(str.upper, json.dumps, quote, escape, as_code_points, in_full_width, in_bold),
        lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
        lambda text: text.encode().decode("cp1252", "ignore"),
        lambda text: str(text.encode()),
    ]
)
BREAKS = st.sampled_from(["", "\u200b", "\u00ad", "<b>", "\n", "](x)", "\\_", "\u0301", " "])


@st.composite
def written(draw):
    name = draw(st.sampled_from(NAMES))
    at = draw(st.integers(0, len(name)))
    text = f"Ask {name[:at]}{draw(BREAKS)}{name[at:]} about it."
    for write in draw(st.lists(WRITINGS, max_size=2)):
        text = write(text)
    return text


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(written(), min_size=10, max_size=20))
def test_a_large_batch_gives_what_a_small_one_does(texts):
    for search in SEARCHES:
        named, parts = search.prefilter([*texts, FILLER], ())
        few_named, few_parts = search.prefilter(texts, ())
        assert named >= {at for at in few_named if search.find(texts[at]) or "user_id" in texts[at]}
        assert parts == few_parts
        assert len(texts) not in named


SEARCHES = [SubjectSearch([subject]) for subject in SUBJECTS]
