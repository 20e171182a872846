"""What the words of one English sentence show: who speaks, who is spoken to, and whom a pronoun may stand for."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from unteach.match.matcher import masked
from unteach.recognition import english
from unteach.recognition.names import WORD, NameMention

_ENDS_THE_CLAUSE = re.compile(r"\s*(?:[,!?.:;\u2026\u2014]|-\s|\Z)")
_INTRODUCTION = re.compile(
    r"(?:\bI(?:.m| am)|(?:\b(?:my|user.s) |\A)name is"
    r"|\bmy (?:e-?mail|phone)(?: address| number)? is|\bcall me|\bthis is) \Z",
    re.I,
)
QUOTATION_MARK = re.compile('["\u201c\u201d]')
_QUOTED = re.compile('["\u201c][^"\u201d]*["\u201d]|\\A[^"\u201c]*,["\u201d]')
_SAYING = r"(?:said|says|added|adds|told|wrote|writes|stated|explained|continued|asked|replied)\b"
_BY_AGE = re.compile(r"The \d+-year-old\b")
_DESCRIPTION = re.compile(r"\b(?:an?|the) (?:\d+-year-old|(?:\w+ )?(?:man|woman|boy|girl|teenager))\b", re.I)
_ENDS_ITS_PART = re.compile(r"\W*\Z|[,)] (?:is|was|has|had|\w+(?:s|ed))\b")
"""Matches after a name if the sentence ends there, or goes on with the verb of the person who opened it."""
EITHER = "either"
_IN_A_LIST_OF_ADDRESSES = re.compile(r"@[\w.\-]+>?[,;] ?<?[\w.+\-]+(?=@)")
_OBJECT_PRONOUN = re.compile(r"him\b|her(?:[.,;!?]|\Z| (?:an?|the|to|for|about|with|in|on|at) )")
_POSSESSIVE = re.compile(r"['\u2019]s\b")


class Pronoun(NamedTuple):
    """A pronoun in a sentence, with the text before it."""

    start: int
    end: int
    gender: str
    """Empty if the sentence has none."""
    before: str


def content_words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w{3,}", text.lower())) - english.OPENERS


def introduces(sentence: str, start: int, end: int) -> bool:
    return not _POSSESSIVE.match(sentence, end) and bool(_INTRODUCTION.search(sentence[max(start - 30, 0) : start]))


def is_spoken_to(sentence: str, start: int, end: int) -> bool:
    """ "Thanks, Odile!" and "Odile, how are you?", but not "My aunt, Odile, has lupus"."""
    if not _ENDS_THE_CLAUSE.match(sentence, end):
        return False
    before, after = sentence[:start].rstrip(), sentence[end:]
    earlier, later = (WORD.findall(text.lower()) for text in (before, after))
    if earlier and earlier[-1] in english.GREETINGS:
        return True
    is_personal = not (english.SECOND_PERSON | english.FIRST_PERSON).isdisjoint(later[:3]) or "?" in after
    if not earlier:
        return after.startswith("!") or (after.startswith(",") and (is_personal or later[:1] in (["that"], ["it"])))
    is_named_after_a_noun = earlier[-1] in english.PERSON_NOUNS or before.rstrip(", ").split()[-1].istitle()
    if len(earlier) == 1 and later and is_personal:  # "Ooh, Odile, I'd love to"
        return before.endswith(",")
    return before.endswith(",") and not is_named_after_a_noun and (not later or is_personal)


def pronoun_in(sentence: str) -> Pronoun:
    """The first pronoun, preferring one outside quotation marks: in '"Ask him," she said', it is "she"."""
    if by_age := _BY_AGE.match(sentence):
        return Pronoun(*by_age.span(), EITHER, "")
    for text in (_QUOTED.sub(lambda quoted: " " * len(quoted[0]), sentence), sentence):
        for word in WORD.finditer(text):
            if gender := english.PRONOUNS.get(word[0].lower()):
                return Pronoun(*word.span(), gender, text[: word.start()])
    return Pronoun(len(sentence), len(sentence), "", sentence)


def may_bring_a_name(sentence: str, others: Sequence[NameMention], pronoun: Pronoun) -> bool:
    """Whether the only other names are single words that may not be people: "Tea is hot", "I use Netflix"."""
    are_words = all(n.form == "other" and not n.gender and " " not in sentence[n.start : n.end] for n in others)
    is_the_first_word = [WORD.findall(sentence[: name.end]) for name in others] == [WORD.findall(sentence)[:1]]
    return bool(others) and are_words and (is_the_first_word or not pronoun.gender) and not has_a_person(sentence)


def has_a_person(text: str) -> bool:
    words = WORD.findall(text.lower())
    by_rank = any(one == "the" and other in english.RANKS for one, other in pairwise(words))
    return by_rank or not english.PERSON_NOUNS.isdisjoint(words)


def has_another_as_object(after_the_name: str) -> bool:
    """ "Odile owes him a book" brings in another person, since for Odile it would say "herself"."""
    return bool(_OBJECT_PRONOUN.match(after_the_name, pronoun_in(after_the_name).start))


def without_apposition(sentence: str, name: NameMention) -> str:
    """Drops the name and a noun that describes it: in "my colleague Odile", the noun is not a second person."""
    before = re.sub(r"\w+,? (?:[\w.]+ ){0,2}\Z", "", sentence[: name.start][-200:])
    return before + re.sub(r"\A(?:,| is| was) (?:an?|the|my|our) (?:\w+ )?\w+", "", sentence[name.end :])


def is_a_list(sentence: str, theirs: Sequence[NameMention], others: Sequence[NameMention]) -> bool:
    """Whether it is no more than names: "Bob Ray, Odile Brantwick and Carl Ott"."""
    rest = masked(sentence, [name[:2] for name in (*theirs, *others)], " ").rpartition(":")[2]
    return bool(others) and bool(re.search(r"[,;&]|\band\b", rest)) and set(re.findall(r"\w+", rest)) <= {"and"}


def is_of_another(sentence: str, theirs: Sequence[NameMention], others: Sequence[NameMention]) -> bool:
    """Whether it opens with somebody else and says nothing more after the subject's name: "Bob wrote to Odile."."""
    if not (others and theirs[0].parts) or others[0].start > theirs[0].start:
        return False
    opener = others[0]
    opens = not WORD.search(sentence[: opener.start]) or introduces(sentence, opener.start, opener.end)
    is_a_person = opener.gender or " " in sentence[opener.start : opener.end] or " to " in sentence[opener.end :][:4]
    return opens and bool(is_a_person) and all(_ENDS_ITS_PART.match(sentence, name.end) for name in theirs)


def describes_somebody(sentence: str) -> bool:
    """Whether it mentions a person without a name: "a man", "the 17-year-old"."""
    return bool(_DESCRIPTION.search(sentence))


def has_content(sentence: str) -> bool:
    """Whether it has any content. "Thanks." and "Noted." have none."""
    return any(map(str.isdigit, sentence)) or bool(content_words(sentence) - {"noted", "understood"})


def is_only_names(text: str) -> bool:
    """Whether it is a list of short items, such as "Dave, Taylor, Nate" or "henry mancini/johnny mercer"."""
    items = [WORD.findall(each.lower()) for each in re.split(r"[,;/&]", text)]
    return len(items) > 1 and all(len(each) <= 3 and english.FUNCTION_WORDS.isdisjoint(each) for each in items)


def is_the_speaker(sentence: str, start: int, end: int) -> bool:
    is_before = re.search(rf"\b{_SAYING} (?:\w+\.? )?\Z", sentence[:start][-40:]) and _QUOTED.search(sentence[:start])
    return bool(is_before or re.match(rf"(?:,[^,\"]{{0,120}},)? (?:\w+ )?{_SAYING}", sentence[end:]))


def is_only_a_quotation(sentence: str, *, is_open: bool) -> bool:
    opens = bool(QUOTATION_MARK.match(sentence))
    inside = (sentence[1:] if opens else sentence).rstrip().rstrip('."\u201d')
    return (opens or is_open) and not QUOTATION_MARK.search(inside)


def gives_others_contacts(sentence: str, theirs: Sequence[NameMention], others: Sequence[NameMention]) -> bool:
    """Whether it is a list of addresses, or gives a phone number beside another person's name."""
    is_a_phone = not any(character.isalpha() for name in theirs for character in sentence[name.start : name.end])
    is_anothers = bool(others) and others[0].start == 0 and " " in sentence[: others[0].end]
    return (is_a_phone and is_anothers) or len(_IN_A_LIST_OF_ADDRESSES.findall(sentence)) >= len(theirs)
