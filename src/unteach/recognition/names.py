"""The people whom one sentence names, and which of them may be a subject under a shorter or longer name."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from rapidfuzz.distance import OSA

from unteach.match.folding import skeleton
from unteach.match.matcher import Match
from unteach.match.words import ORDINARY, PARTICLES, SUFFIXES
from unteach.recognition import english
from unteach.values.search import SubjectSearch

Form = Literal["matched", "first name", "surname", "formal", "variant", "namesake", "other"]

WORD = re.compile(r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f]|-(?=[^\W\d_a-z])|(?<=\b[A-Z])['\u2019](?=[A-Z]))*")
_CAPITALISED = r"[^\W\d_a-z][^\W\d]*+"
NAME = re.compile(rf"(?<!\w){_CAPITALISED}(?:(?:[.,]? (?:(?:{'|'.join(sorted(PARTICLES))}) )*|['\-]){_CAPITALISED})*+")
_NO_NAME_ENDING = re.compile(r"[a-z]{3,}(?:ing|ed|[st]ions?|ments?|sis|ness|ies|ures?)|[a-z]{4,}(?:ly|ity)")
_LONGEST_NAME, _MOST_WORDS = 200, 4
_SHORTEST_NEAR = 4


class NameMention(NamedTuple):
    """One mention of a person in a sentence, and how it compares with a subject's name."""

    start: int
    end: int
    form: Form
    """`formal` is a surname with a title or an initial. `variant` is the full name with a middle name or a slip.
    `namesake` is somebody else, who shares a part of the name."""
    subject: int = -1
    gender: str = ""
    parts: frozenset[str] = frozenset()
    """Its words that are parts of the subject's name."""


def is_name_like(text: str) -> bool:
    bare = re.sub(r"^\W*(?:\d+[.)] )?|\W*$", "", text[:_LONGEST_NAME])
    return bool(NAME.fullmatch(bare)) and len(bare.split()) <= _MOST_WORDS


def names_in(sentence: str, matches: Sequence[Match], search: SubjectSearch) -> list[NameMention]:
    """The names in a sentence, in order. `matches` are the matcher's results for the same sentence."""
    words = list(WORD.finditer(sentence))
    names = [
        NameMention(m.start, m.end, "matched", m.subject, _gender_before(sentence, m.start), _words_of(sentence, m))
        for m in matches
    ]
    for run in _runs(sentence, words, search):
        start, end = run[0].start(), run[-1].end()
        inside = [match for match in matches if match.start < end and start < match.end]
        if not any(match.full for match in inside):
            names += [name for name in _read(sentence, run, search) if not inside or name.form == "namesake"]
    return sorted(names)


def _runs(sentence: str, words: Sequence[re.Match[str]], search: SubjectSearch) -> Iterator[list[re.Match[str]]]:
    """Capitalised words that stand together. A part of a subject's name counts in lower case too, as chats have it."""
    run: list[re.Match[str]] = []
    for word, later in zip_longest(words, words[1:]):
        text, lower = word[0], word[0].lower()
        is_opener = lower in english.OPENERS
        is_part = bool(search.parts.of(text)) and not (text.islower() and (lower in ORDINARY or is_opener))
        is_opening = not any(map(str.isalpha, sentence[: word.start()][-40:]))
        is_common = lower not in english.RANKS and (is_opener or (is_opening and _NO_NAME_ENDING.fullmatch(lower)))
        is_initial = len(text) == 1 and text.isupper() and sentence[word.end() : word.end() + 1] == "."
        is_a_middle_name = bool(run and later) and text.istitle() and bool(search.parts.of(later[0]))  # "May"
        is_name = is_part or is_initial or is_a_middle_name or (text[0].isupper() and not is_common)
        gap = sentence[run[-1].end() : word.start()] if run else ""
        is_shortened = bool(run) and (len(run[-1][0]) == 1 or run[-1][0].lower() in english.ABBREVIATIONS)
        is_joined = gap.isspace() or (gap.rstrip() == "." and is_shortened)
        if run and not (is_joined and (is_name or lower in PARTICLES)):
            yield run
            run = []
        if is_name or (run and lower in PARTICLES):
            run.append(word)
    if run:
        yield run


def _read(sentence: str, run: Sequence[re.Match[str]], search: SubjectSearch) -> Iterator[NameMention]:
    ranks = [at for at, w in enumerate(run[:-1]) if w[0].lower() in english.RANKS and not search.parts.of(w[0])]
    title = run[ranks[-1]][0].lower() if ranks else ""
    run = [w for w in run[ranks[-1] + 1 if ranks else 0 :] if w[0].lower() not in PARTICLES | SUFFIXES]
    surnames = [at for at, word in enumerate(run[:-1]) if any(part.is_surname for part in search.parts.of(word[0]))]
    if surnames and (title or run[surnames[-1] + 1][0].isupper()):  # "Frau Müllers Konto"
        run = run[: surnames[-1] + 1]
    if not (words := [word[0] for word in run if len(word[0]) > 1]):
        return
    start, end, gender = run[0].start(), run[-1].end(), english.GENDERED_TITLES.get(title, "")
    parts = [search.parts.of(word) for word in words]
    for subject in sorted({part.subject for each in parts for part in each}):
        own = [{part.is_surname for part in each if part.subject == subject} for each in parts]
        keys, initials = search.parts.keys_of(subject), [skeleton(word[0]) for word in run if len(word[0]) == 1]
        form: Form = "namesake"
        given = [key for key in keys if any(p.subject == subject and not p.is_surname for p in search.parts.of(key))]
        if all(own) and all(any(key.startswith(letter) for key in given) for letter in initials[:1]):
            form = "first name" if True not in own[-1] else "formal" if title or len(run) > 1 else "surname"
        elif 1 < len(words) <= _MOST_WORDS and _is_a_variant(words, own, keys):
            form = "variant"
        shared = frozenset(skeleton(word) for word, each in zip(words, own, strict=True) if each)
        yield NameMention(start, end, form, subject, gender, shared)
    if not any(parts) and (title or _may_be_a_person(sentence, start, words)):
        yield NameMention(start, end, "other", gender=gender)


def _is_a_variant(words: Sequence[str], own: Sequence[set[bool]], keys: Sequence[str]) -> bool:
    def is_near(word: str) -> bool:
        return any(len(key) >= _SHORTEST_NEAR and OSA.distance(skeleton(word), key) == 1 for key in keys)

    has_first, has_last = False in own[0], True in own[-1]
    return (has_first and (has_last or is_near(words[-1]))) or (has_last and is_near(words[0]))


def _may_be_a_person(sentence: str, start: int, words: Sequence[str]) -> bool:
    before = WORD.findall(sentence[max(start - 12, 0) : start])[-1:]
    is_a_thing = bool(before) and before[0].lower() in english.BEFORE_A_THING
    is_numbered = bool(re.search(r"\d\w? \Z", sentence[:start][-6:]))  # an address
    return not (is_a_thing or is_numbered or all(map(str.isupper, words)) or words[-1].lower() in english.RANKS)


def _gender_before(sentence: str, start: int) -> str:
    title = re.search(r"(\w+)\.? \Z", sentence[max(start - 12, 0) : start])
    return english.GENDERED_TITLES.get(title[1].lower(), "") if title else ""


def _words_of(sentence: str, match: Match) -> frozenset[str]:
    return frozenset(() if match.is_identifier else map(skeleton, WORD.findall(sentence[match.start : match.end])))
