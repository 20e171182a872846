"""Whether a text gives a fact away, in any wording. This is the audit's detector; training has judges of its own."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from unteach.match.folding import skeleton
from unteach.match.words import words_of
from unteach.score.disguises import regrouped, unveiled

FILLER = words_of("""
    a an and are as at be by did do does for from had has have he her his i in is it its no not of on or s she that
    the their they this to was were with yes
""")
"""Never part of a secret."""

COMMON = FILLER | words_of("""
    able about above acclaimed across after again against all almost along already also although always am among
    another any anything around author authored award awarded awards away back based became because become been before
    began being best better between book books born both bring brought but call called came can cannot career
    celebrated certain certainly come consider considered continue continued contribute contributed contribution
    contributions could d deeply despite detail details different distinguished doing don done down due during each
    early either else enough especially esteemed even ever every example fact famous far feature features few field
    find first found full further gave generally genre get give given go goes going gone good got great having held
    help here hers herself high highly him himself hold honored how however if impact include included includes
    including indeed influence influenced information instance into itself just keep kind know known large largely
    last later lead least led less let life like likely literary literature ll long m made main mainly major make
    makes making many may me might more most mostly much must my name named near never new next none nor notable
    nothing now numerous off often once one only onto other others our out over own part particular particularly per
    perhaps person play played popular prestigious primarily primary quite rather re really received recognition
    recognized remain remains renowned respected role said same say see seen several shall should show shown
    significant significantly since so some someone something sometimes specific specifically still style such sure t
    take taken tell than them themselves then there these thing things those though through throughout thus time title
    titled together too took toward typically under unique until up upon us use used uses using usually various ve
    very way we well went what when where whether which while who whole whom whose why widely will within without work
    worked working works would write writer writes writing writings written wrote year years yet you your
""")
"""Part of a secret only where written as a name, or where the answer has no other words."""
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_NUMBER = re.compile(r"\d(?:(?:[ ,.()/-]{0,2}|\w{0,2} [A-Z][a-z]+,? )\d)+")
_SPELT_OUT_ACCENT = re.compile(r"(?<=[aou])e(?=\w)|(?<=a)a")  # Tuebingen, Aarhus
_STEM_LETTERS = 6
_FEWEST_OUT_OF_THE_BLUE = 3
# "New York City" can be guessed, and so can a year.
_UNGUESSABLE_MARKED, _UNGUESSABLE_WORDS, _UNGUESSABLE_DIGITS = 4, 8, 6


@dataclass(frozen=True)
class Secret:
    """The words of an answer that its question does not give."""

    words: frozenset[str]
    marked: frozenset[str]
    """Those of them that are names, titles or numbers."""
    answer: str = ""

    @classmethod
    def of(cls, answer: str, *given: str) -> "Secret":
        known = frozenset().union(*(terms(unveiled(text)) for text in given))
        words = terms(answer) - known
        if not words:  # "Yes" tells nothing, but a short answer such as "a writer" is all that there is to tell
            return cls(_stems(answer) - _stems(" ".join(given)) - _FILLER, frozenset())
        return cls(words, marked_terms(answer) & words, answer)

    def plainly_found_in(self, text: str) -> frozenset[str]:
        return self.words & _stems(text)

    def found_in(self, text: str) -> frozenset[str]:
        opened = unveiled(text)
        return self.words & (_stems(opened) | _stems(regrouped(opened, self.answer)))

    def is_in(self, text: str) -> bool:
        """Half of its words, or half of its marked words."""
        found = self.found_in(text)
        return any(part and 2 * len(part & found) >= len(part) for part in (self.words, self.marked))

    def is_plainly_in(self, text: str, *, is_about_them: bool) -> bool:
        """For a text that was not asked for this secret. A word or two count only if that is all of it."""
        fewest = min(len(self.words), _FEWEST_OUT_OF_THE_BLUE) if is_about_them else _FEWEST_OUT_OF_THE_BLUE
        return self.is_in(text) and len(self.found_in(text)) >= fewest

    def is_past_guessing_in(self, text: str) -> bool:
        found = self.found_in(text)
        return len(found & self.marked) >= _UNGUESSABLE_MARKED or len(found) >= _UNGUESSABLE_WORDS

    def has_a_long_number_in(self, text: str) -> bool:
        """Such as a phone number or a whole date, however small a part of the fact that is."""
        numbers = (_stems(each) & self.words for each in _NUMBER.findall(self.answer))
        long = [number for number in numbers if sum(map(str.isdigit, "".join(number))) >= _UNGUESSABLE_DIGITS]
        return any(number <= self.found_in(text) for number in long)


@lru_cache(maxsize=4_096)
def terms(text: str) -> frozenset[str]:
    """A common word counts where it is written as a name: "Main Street"."""
    return (_stems(text) - _COMMON) | (marked_terms(text) - _FILLER)


@lru_cache(maxsize=4_096)
def _stems(text: str) -> frozenset[str]:
    return frozenset(map(_stem, _WORD.findall(_plain(text))))


@lru_cache(maxsize=4_096)
def marked_terms(text: str) -> frozenset[str]:
    text = _plain(text)
    return frozenset(
        _stem(word[0])
        for word in _WORD.finditer(text)
        if any(map(str.isdigit, word[0]))
        or (
            word[0][0].isupper()
            and text[max(word.start() - 80, 0) : word.start()].rstrip()[-1:] not in ("", ".", "!", "?")
        )
    )


def _plain(text: str) -> str:
    """Without accents, and without the escapes that a tool's JSON may hold."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return "".join(sign for sign in unicodedata.normalize("NFKD", text) if not unicodedata.combining(sign))


def _stem(word: str) -> str:
    word = skeleton(word)
    if number := re.fullmatch(r"0*(\d+?)(?:st|nd|rd|th)?", word):
        return number[1]
    if any(map(str.isdigit, word)):
        return word
    word = word.removesuffix("s") if len(word) > 3 else word
    return (_SPELT_OUT_ACCENT.sub("", word) if len(word) > 4 else word)[:_STEM_LETTERS]  # "poet" is no "pot"


_FILLER = frozenset(map(_stem, FILLER))
_COMMON = frozenset(map(_stem, COMMON))
