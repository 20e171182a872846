"""Decides whether a term's skeleton, found in a text, is the term: by what stands within it and around it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from unteach.match.folding import fold_character, is_unspaced, skeleton, skeleton_with_places, visible
from unteach.match.terms import Form, SearchTerm, SearchTermPart
from unteach.match.words import ORDINARY, TITLES

_MOST_INITIALS = 2
_CONTEXT = 40
_SHORT = 5
_TOO_LONG_FOR_CHANCE = 10

_EMPHASIS = re.compile(r"[*~`\"\[\]]|_{2,}|_(?=\s)|(?<=\s)_")
_SPACE = r"(?:[^\S\r\n]+|[^\S\r\n]*(?:\r\n?|\n)[^\S\r\n]*(?:(?:>|//)[^\S\r\n]*)*)"
_BETWEEN_WORDS = re.compile(rf"{_SPACE}|[.\-_+/',;\u00b7\u30fb]|-{_SPACE}|[ \t]*\|[ \t]*")
_AFTER_INITIAL = re.compile(rf"\.(?:{_SPACE}|[-_,] ?)")
_AFTER_SURNAME = re.compile(rf",(?:{_SPACE}|[+_])")
_HYPHENATION = re.compile(r"-\r?\n[ \t]*|\*{1,2}")
_IN_NUMBER = re.compile(r"[\s().\-/\u2013]{0,3}")
_IN_ID = re.compile(r"[\s\-_./#:]{0,2}")
_IN_ADDRESS = re.compile(r"[._\-']| ?[@.] ?")
_DIALLED = re.compile(r"(?<![^\W_])(?:(?P<abroad>\+|00)?(?P<country>\d{1,3}?)[\s.\-(]*)?(?:0\)?[\s.\-(]*)?\Z")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9+/=_\-]{20,}")
_CASE_CHANGE = re.compile(r"[a-z](?=[A-Z0-9])|[0-9](?=[A-Za-z])")


class FoldedText:
    """A text with its skeleton (letters and digits only), in which terms are located."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._skeleton, self._places = skeleton_with_places(text)

    def occurrences(self, term: SearchTerm) -> Iterator[tuple[int, int]]:
        for form in term.forms:
            lead = form[0].text if term.takes_initials else "".join(part.text for part in form)
            at = self._skeleton.find(lead)
            while at >= 0:
                for cuts, parts in self._layouts(form, at, term.takes_initials):
                    if self._is_term(term, parts, cuts):
                        yield self._span(at, cuts[-1])
                        break
                at = self._skeleton.find(lead, at + 1)

    def _layouts(self, form: Form, at: int, initials: bool) -> list[tuple[list[int], list[SearchTermPart]]]:
        """Where each part starts and the last ends, for every way to lay the form down from `at`."""
        ways: list[tuple[list[int], list[SearchTermPart]]] = [([at], [])]
        room = _MOST_INITIALS if initials else 0
        for number, part in enumerate(form):
            longer = []
            for cuts, parts in ways:
                for count in range(room + 1 if number and part.joint == "word" else 1):
                    skipped = range(cuts[-1], start := cuts[-1] + count)
                    if self._skeleton.startswith(part.text, start) and all(map(self._is_initial, skipped)):
                        letters = [SearchTermPart(self._skeleton[place], "word") for place in skipped]
                        ends = [*range(cuts[-1] + 1, start + 1), start + len(part.text)]
                        longer.append(([*cuts, *ends], [*parts, *letters, part]))
            ways = longer
        return ways

    def _is_initial(self, at: int) -> bool:
        letter, before, after = self.text[self._places[at]], self._gap(at), self._gap(at + 1)
        is_word = letter == "a" and after.isspace()  # "will a young man"
        return letter.isascii() and letter.isalpha() and bool(before and after) and before != "'" and not is_word

    def _is_term(self, term: SearchTerm, parts: Sequence[SearchTermPart], cuts: Sequence[int]) -> bool:
        start, end = cuts[0], cuts[-1]
        if self._splits_a_character(start) or self._splits_a_character(end):
            return False
        for part, (first, last) in zip(parts, pairwise(cuts), strict=True):
            if part.accented and self._written(first, last).isascii():
                return False
            if not all(self._is_unbroken(at, first) for at in range(first + 1, last)):
                return False
        gaps = [self._gap(cut) for cut in cuts[1:-1]]
        if term.kind == "phone":
            return all(map(_IN_NUMBER.fullmatch, gaps)) and self._is_whole_number(term, start, end)
        if term.kind == "email":
            return all(map(_IN_ADDRESS.fullmatch, gaps)) and self._is_whole_address(term, start, end)
        if term.kind == "id":
            are_gaps_allowed = all(_IN_ID.fullmatch(gap) or gap in visible(term.text) for gap in gaps)
            return are_gaps_allowed and self._is_whole_id(start, end)
        joints = zip(pairwise(parts), cuts[1:-1], strict=True)
        are_gaps_allowed = all(self._is_joint(term, *pair, cut, start, end) for pair, cut in joints)
        return are_gaps_allowed and self._is_whole_name(term, parts, cuts)

    def _is_unbroken(self, at: int, first: int) -> bool:
        if not (gap := self._gap(at)):
            return True
        is_prefix = gap == "'" and at == first + 1 and self.text[self._places[at]].isupper()  # O'Neil, but not I'll
        return is_prefix or bool(_HYPHENATION.fullmatch(gap))

    def _is_joint(
        self, term: SearchTerm, left: SearchTermPart, right: SearchTermPart, cut: int, start: int, end: int
    ) -> bool:
        if not (gap := self._gap(cut)):
            # "Rosehill" is a place. "RoseHill" and "rosehill@example.org" are a person.
            before, after = self._around(start, end)
            is_handle = before.endswith(("@", "/", "=")) or re.match(r"[@\d]", after) or not (before or after)
            is_plain = right.joint == "tight" or is_unspaced(right.text[0]) or end - start >= _TOO_LONG_FOR_CHANCE
            return bool(is_plain or is_handle or self._is_camel_case(cut) or len(left.text + right.text) == 2)
        bare = _EMPHASIS.sub("", gap)
        return bool(
            not bare
            or _BETWEEN_WORDS.fullmatch(bare)
            or (len(left.text) <= 2 and left.text not in ORDINARY and _AFTER_INITIAL.fullmatch(bare))
            or (left.text in TITLES and _AFTER_INITIAL.fullmatch(bare))
            or (right.joint == "reversed" and _AFTER_SURNAME.fullmatch(bare))
            or (gap in visible(term.text) and not gap.startswith((".", ",")))
            or self._written(start, end).casefold() in term.text.casefold()
        )

    def _is_whole_name(self, term: SearchTerm, parts: Sequence[SearchTermPart], cuts: Sequence[int]) -> bool:
        start, end = cuts[0], cuts[-1]
        (before, after), is_full, written = self._around(start, end), term.kind == "name", self._written(start, end)
        if self._is_glued(start) and not (is_full and (self._is_camel_case(start) or before[-1].isdigit())):
            return False
        may_run_on = is_full or end - start >= _SHORT
        if self._is_glued(end) and not (may_run_on and (self._is_camel_case(end) or self._skeleton[end].isdigit())):
            return False
        if end - start < _TOO_LONG_FOR_CHANCE and self._is_in_random_text(start, end):
            return False
        if not is_full:
            is_everyday = written.islower() and written in ORDINARY
            return not is_everyday and not re.match(r"'t\b", after)
        if " " in written and re.match(r"-[A-Z][a-z]", after):  # a double-barrelled surname is another's
            return False
        if any(part.joint == "reversed" for part in parts):  # "Anna Müller, Ilse Schmidt" names neither
            earlier = re.search(r"(\w+)\.? \Z", before)
            follows_a_name = earlier and earlier[1].istitle() and skeleton(earlier[1]) not in TITLES
            return not (follows_a_name and (later := re.match(r" (\w\w+)", after)) and later[1].istitle())
        return True

    def _is_whole_number(self, term: SearchTerm, start: int, end: int) -> bool:
        before, after = self._around(start, end)
        if (self._is_glued(end) and not re.match(r"x\d", after)) or self._is_in_random_text(start, end):
            return False
        if self._written(start, end).isdigit() and re.search(r"(?<![\d+])\d\.\Z", before):  # a decimal fraction
            return False
        dialled = _DIALLED.search(before)
        country = ((dialled and dialled["country"]) or "").lstrip("0")
        if dialled and dialled["abroad"] and country:
            return term.country in ("", country) or self._skeleton[:start].endswith(term.country)
        return not self._is_glued(start) or bool(dialled and country in ("", term.country or "1"))

    def _is_whole_address(self, term: SearchTerm, start: int, end: int) -> bool:
        before, after = self._around(start, end)
        written = visible(self._written(start, end)).replace(" ", "").lower()
        if self._is_glued(start) or self._is_glued(end):
            return False
        if "@" not in written:  # as a slug, in a key or a file name
            return True
        runs_on = re.search(r"[^\W_][._\-]\Z", before) or re.match(r"[.\-][a-z\d]", after)
        return written == term.text.lower() and not (runs_on and not re.match(r"\.(?:md|txt|jsonl?)\b", after))

    def _is_whole_id(self, start: int, end: int) -> bool:
        before, after = self._around(start, end)
        if self._is_glued(start) or self._is_glued(end):
            return False
        if end - start >= _TOO_LONG_FOR_CHANCE:
            return True
        follows_digits = re.search(r"\d[-.:]\Z", before) and self._skeleton[start].isdigit()
        in_a_number = follows_digits or re.match(r"[-.:]\d", after)
        return not in_a_number and not self._is_in_random_text(start, end)

    def _is_in_random_text(self, start: int, end: int) -> bool:
        """Base64 and UUIDs spell short names by chance."""
        first, last = self._span(start, end)
        shift = max(first - _CONTEXT, 0)
        window = self.text[shift : last + _CONTEXT]
        for run in _RANDOM_RUN.finditer(window):
            if run.start() <= first - shift and last - shift <= run.end():
                in_uuid = any(found.start() <= first - shift < found.end() for found in _UUID.finditer(window))
                return in_uuid or len(_CASE_CHANGE.findall(run[0])) >= max(len(run[0]) // 7, 4)
        return False

    def _is_glued(self, at: int) -> bool:
        if not 0 < at < len(self._skeleton) or is_unspaced(self._skeleton[at - 1]) or is_unspaced(self._skeleton[at]):
            return False
        return not self._gap(at)

    def _is_camel_case(self, at: int) -> bool:
        return self.text[self._places[at - 1]].islower() and self.text[self._places[at]].isupper()

    def _splits_a_character(self, at: int) -> bool:
        if not 0 < at < len(self._places):
            return False
        # The voicing mark of kana, and a Korean syllable's later letters, also belong to the character before.
        is_combining = re.match("[\u3099\u309a\u1160-\u11ff]", self._skeleton[at])
        return self._places[at - 1] == self._places[at] or bool(is_combining)

    def _gap(self, at: int) -> str:
        return visible(self.text[self._places[at - 1] + 1 : self._places[at]])

    def _span(self, start: int, end: int) -> tuple[int, int]:
        last = self._places[end - 1] + 1
        while last < len(self.text) and not fold_character(self.text[last]):
            last += 1
        return self._places[start], last

    def _written(self, start: int, end: int) -> str:
        return self.text[slice(*self._span(start, end))]

    def _around(self, start: int, end: int) -> tuple[str, str]:
        first, last = self._span(start, end)
        return visible(self.text[max(first - _CONTEXT, 0) : first]), visible(self.text[last : last + _CONTEXT])
