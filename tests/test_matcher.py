import base64
import html
import json
import random
import unicodedata
import uuid
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.spellings import WRITTEN
from unteach import BadInputError, Subject
from unteach.match.matcher import SubjectMatcher, is_only_about, masked
from unteach.match.name_parts import FuzzyNamePartMatcher
from unteach.match.words import ORDINARY


def found(name, text):
    matcher = SubjectMatcher([Subject(name)])
    matches = matcher.find(text)
    assert not matches or matcher.candidates(["nothing", text, ""]) == {1}
    return masked(text, [match[:2] for match in matches], "#")


@pytest.mark.parametrize(("name", "written"), [(name, each) for name, ways in WRITTEN.items() for each in ways])
def test_a_subject_is_found_however_it_is_written_and_mapped_back(name, written):
    assert found(name, f"Née à Zürich &amp; told: {written} was here") == "Née à Zürich &amp; told: # was here"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Ilse Müller", "Ilse Müller's dog", "#'s dog"),
        ("Ilse Müller", "ilse.mueller92@example.org", "#92@example.org"),
        ("Ilse Müller", '<a href="/u/ilse-muller">x</a>', '<a href="/u/#">x</a>'),
        ("Ilse Müller", "Ask Müller, Ilse about it", "Ask # about it"),
        ("Nora Lee", "C:\\nora lee", "C:\\#"),
        ("Nora Lee", "Hi,\\nNora Lee", "Hi,\\n#"),
        ("Mel", "Hey Mel! mel's", "Hey #! #'s"),
        ("Mel", "我认识Mel吗", "我认识#吗"),
        ("Will", "Ask Will", "Ask #"),
        ("山田太郎", "昨日山田太郎さんに", "昨日#さんに"),
        ("김민수", "김민수는 왔다", "#는 왔다"),
        ("Zoë", "Zoe\u0308 came", "# came"),
        ("+49 30 1234567", "030 1234567, 0049301234567, +49 (0)30 1234567", "0#, 0049#, +49 (0)#"),
        ("(415) 555-0134", "+14155550134 or 1.415.555.0134", "+1# or 1.#"),
    ],
)
def test_a_subject_is_found_in_context(name, text, expected):
    assert found(name, text) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Ann", "planning, Anna, Joann"),
        ("Mel", "camel, Melbourne, tell me l8r"),
        ("Ann Lee", "Ann Leeds, Joann Lee, Anna Lee, Ann Lee-Smith"),
        ("Ilse Müller", "Ilse, Müller and Ilsa Müller"),
        ("Ilse Müller", "Anna Müller, Ilse Schmidt"),
        ("Ilse Müller", "I saw Ilse. Müller stayed.\n\nIlse\n\nMüller"),
        ("Ilse Müller", "- Ilse\n- Müller"),
        ("Ilse Mueller", "Ilse Muller"),
        ("John A. Smith", "John B. Smith"),
        ("Will Young", "will a young man; Will's young"),
        ("Rose Hill", "in Rosehill today"),
        ("Will", "it will do"),
        ("Don", "Don't"),
        ("Donald", "McDonald"),
        ("Edda", "123e4567-edda-12d3-a456-426614174000"),
        ("김민수", "김민숙"),
        ("राम", "रामा"),
        ("ilse@example.org", "marie.ilse@example.org, ilse@example.org.uk, ilse@example.organic"),
        ("a.b@example.org", "ab@example.org a_b@example.org"),
        ("+1 415 555 0134", "212 555 0134, +44 415 555 0134, 94155550134, 41555501345, 0.4155550134"),
        ("4711", "47110, 12.4711, 4711.5"),
    ],
)
def test_others_are_not_taken_for_the_subject(name, text):
    assert found(name, text) == text


def test_random_text_spells_no_short_name():
    rng = random.Random(0)
    matcher = SubjectMatcher([Subject(name) for name in ("Mel", "Al", "Ada", "Abba", "4711")])
    texts = [
        base64.b64encode(rng.randbytes(300_000)).decode(),
        *(str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(9000)),
    ]
    assert [texts[number] for number in matcher.candidates(texts) if matcher.find(texts[number])] == []


def test_overlapping_names_are_each_found():
    matches = SubjectMatcher([Subject("Ann Lee"), Subject("Ann Leeds"), Subject("Ann")]).find("Ann Leeds")
    assert [(match.subject, match.full) for match in matches] == [(2, False), (1, True)]


@pytest.mark.parametrize("place", [0, 16_375, 16_384, 17_400, 17_408, 20_470, 40_000])
def test_a_long_text_is_searched_across_its_windows(place):
    text = " " * place + "Ann Lee" + " Joann Leeds" * 3000
    assert [match[:2] for match in SubjectMatcher([Subject("Ann Lee")]).find(text)] == [(place, place + 7)]


ENCODINGS = [
    str,
    str.upper,
    json.dumps,
    quote,
    quote_plus,
    html.escape,
    lambda text: unicodedata.normalize("NFD", text),
]
WORDS = st.text("abcdefgklmnorstuäöüéñßøłçž", min_size=3, max_size=9).map(str.capitalize)


@given(WORDS, WORDS, st.text(max_size=30), st.sampled_from(ENCODINGS), st.sampled_from(ENCODINGS[2:]))
def test_any_name_survives_two_encodings(first, last, noise, inner, outer):
    text = outer(inner(f"{noise} : {first} {last} : {noise}"))
    assert SubjectMatcher([Subject(f"{first} {last}")]).find(text)


@given(st.text(st.characters(exclude_categories=()), max_size=40), st.text(max_size=12))
def test_any_name_finds_itself_and_any_text_can_be_searched(text, name):
    try:
        matcher = SubjectMatcher([Subject(name), Subject("Ann Lee")])
    except BadInputError:
        return
    whole = f"{text} ; Ann Lee ; {text}"
    assert any(whole[match.start : match.end] == "Ann Lee" for match in matcher.find(whole))
    assert any(match.subject == 0 for match in matcher.find(name)) or name.strip() in ORDINARY
    FuzzyNamePartMatcher(matcher).find(whole)


def test_bare_parts_and_near_spellings_are_only_possible():
    matcher = SubjectMatcher([Subject("Ilse Müller"), Subject("Rose Hill")])
    texts = ["Ilse called", "ask mueller", "Ilsa Muler", "Müller", "a rose on a hill", "Rose came", "Bob"]
    assert not any(map(matcher.find, texts))
    assert {at for at, text in enumerate(texts) if FuzzyNamePartMatcher(matcher).find(text)} == {0, 1, 2, 3, 5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr Ilse Müller (VIP)", True),
        ("ilse-muller-notes", True),
        ("ilse.muller@x.org", True),
        ("Ilse Müller and Bob", False),
    ],
)
def test_a_label_is_told_from_a_mention(text, expected):
    assert is_only_about(text, SubjectMatcher([Subject("Ilse Müller")]).find(text)) is expected


@pytest.mark.parametrize("name", ["", "  ", "A", "A.", "17", "x" * 400, "M\udcfcller"])
def test_a_name_that_cannot_be_searched_for_is_refused(name):
    with pytest.raises(BadInputError):
        Subject(name)
    with pytest.raises(BadInputError):
        Subject("Ilse Müller", [name])
