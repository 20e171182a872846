"""Reads the sentences of one document or thread in order, and says which are about a subject.

After "Odile Brantwick", both "Brantwick" and "she" are her within the scope. Outside it they are not.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from unteach.match.matcher import Match
from unteach.match.words import ORDINARY
from unteach.recognition import english, grammar
from unteach.recognition.names import WORD, NameMention, names_in
from unteach.values.search import SubjectSearch

Action = Literal["keep", "mask", "cut", "doubt", "unlinked"]
"""`doubt` is text near a subject that may be about them. `unlinked` resembles a name that the scope never gives."""

_SEVERITY = ("keep", "doubt", "cut")
_LONGEST_SENTENCE = 1_200
_NEAR, _FAR = 2, 6
"""Sentences since the last one about the subject, within which a pronoun is theirs, and within which it may be."""
_FEWEST_WORDS_IN_PROSE = 4
_COMPANY = re.compile(r"\b(?:with|to|from|by) \Z")
_GENERATION = re.compile(r",? (Jr|Sr|II|III)\b")
_OF_A_FAMILY = re.compile(r" (?:family|&|and Sons)|, [A-Z][a-z]+:")
_REST_OF_AN_ADDRESS = re.compile(r"[\w.+\-]*@\w")
_TWO_WORDS = re.compile(r"\w[,:]? +[\w(\"]")


class SentenceDecision(NamedTuple):
    """What to do with one sentence, and for which subjects."""

    action: Action = "keep"
    subjects: frozenset[int] = frozenset()
    names: tuple[tuple[int, int], ...] = ()
    """The spans to mask."""


class PendingReply(NamedTuple):
    """A turn from which sentences were removed, and whose reply is still to be read."""

    subjects: frozenset[int]
    lost: frozenset[str]
    kept: frozenset[str]
    """The content words that the turn lost and kept. If it kept none, the whole reply is removed."""
    owner: tuple[object, ...] = ()


@dataclass
class ReadingContext:
    """What is known while reading one document or thread: who was named, and whom a pronoun now stands for."""

    search: SubjectSearch
    introduced: set[int] = field(default_factory=set)
    """The subjects who are named in full somewhere in it, or are present."""
    present: frozenset[int] = frozenset()
    """The subjects who take part in it."""
    addressed: set[int] = field(default_factory=set)
    """The subjects who are spoken to, so that their own turns may be in it."""
    as_the_user: set[int] = field(default_factory=set)
    """The subjects whose name the user gives as their own, or the assistant as the user's."""
    removed_sentences: set[str] = field(default_factory=set)
    """Sentences that were removed although they name nobody. Their copies in the scope are removed too."""
    role: str = ""
    """The role of the turn that is being read."""
    about: frozenset[int] = frozenset()
    """The subjects whom the whole document is mainly about."""
    is_surely_about: bool = False
    """Whether that is sure enough to remove even the paragraphs that do not speak of them."""
    is_one_text: bool = False
    """Whether its records are the chunks of one document, each continuing the one before."""
    is_a_conversation: bool = False
    question: PendingReply | None = None
    is_replying: bool = False
    has_heard_the_user: bool = False
    """After a user's turn, a reply is judged by what it answers, since assistants repeat themselves."""
    _referent: frozenset[int] = frozenset()
    _distance: int = 0
    _is_contested: bool = False
    _speaker: frozenset[int] = frozenset()
    """The subjects whom the last sentence quoted."""
    _is_quoting: bool = False
    _is_asked: bool = False
    """Whether the last sentence was a question about a subject."""
    _genders: dict[frozenset[int], str] = field(default_factory=dict)
    _guessed_genders: set[frozenset[int]] = field(default_factory=set)
    """The subjects whose gender rests on one pronoun, which may be another's: "Odile borrowed his car"."""
    _others_names: set[str] = field(default_factory=set)
    _others_names_ever: set[str] = field(default_factory=set)
    _subjects_names: set[str] = field(default_factory=set)
    _others_names_first: set[str] = field(default_factory=set)

    @property
    def expects_more(self) -> bool:
        """Whether a text with no part of a name in it may be about a subject."""
        return bool(self._referent or self.is_replying or self._may_describe_them)

    @property
    def _may_describe_them(self) -> bool:
        """Whether a description may mean a subject: a news story opens with "a man", and names him later."""
        return self.is_one_text and bool(self.introduced)

    def unread(self, removed_sentences: set[str]) -> "ReadingContext":
        """A new scope that knows what this one knows of the whole document, and has read no sentence."""
        scope = ReadingContext(self.search, set(self.introduced), self.present, removed_sentences=removed_sentences)
        scope.about, scope.is_surely_about, scope.is_one_text = self.about, self.is_surely_about, self.is_one_text
        return scope

    def inner(self) -> "ReadingContext":
        """A scope for a nested record that is read by itself."""
        return ReadingContext(self.search, removed_sentences=self.removed_sentences)

    def repeats(self, text: str) -> bool:
        return any(sentence in text for sentence in self.removed_sentences)

    def restart(self) -> None:
        """Forgets the context, before a text that does not follow from the one before."""
        self._referent, self._speaker, self.question = frozenset(), frozenset(), None
        self.has_heard_the_user = False

    def follow(self, subjects: Collection[int]) -> None:
        """Notes that the text just read, such as a heading or a field, is about these subjects."""
        self.introduced.update(subjects)
        self._referent, self._distance, self._is_contested = frozenset(subjects), 0, False
        self._is_asked = False

    def end_paragraph(self) -> None:
        """What follows is about the subject only if a pronoun says so."""
        self._distance = 1

    def end_section(self) -> None:
        """After a heading, a pronoun may or may not stand for the subject."""
        self._distance = max(self._distance, _NEAR)

    def note_namesakes(self, label: str) -> None:
        """Notes other people with the subject's surname in a speaker's or a list's label."""
        if label and self.introduced and self.search.is_about_people:
            self._note_shared_names((), names_in(label, (), self.search))

    def read(self, sentence: str, matches: Sequence[Match], *, continues: bool) -> SentenceDecision:
        """Rules on the next sentence. `continues` says that it is in one paragraph with the sentence before."""
        acted = [match for match in matches if self.search.acts_on(match)]
        if not self.search.is_about_people:
            return SentenceDecision("cut" if acted else "keep", frozenset(match.subject for match in acted))
        self.introduced.update(match.subject for match in acted)
        words = [word.lower() for word in WORD.findall(sentence)]
        names = self._without_namesakes(names_in(sentence, matches, self.search), acted)
        sure = {match[:3] for match in acted}
        loose = [name for name in names if self._may_be_anothers(sentence, name)]
        names = [name for name in names if name not in loose]
        theirs = [name for name in names if (name.start, name.end, name.subject) in sure or self._is_theirs(name)]
        others = [name for name in names if name.form in ("other", "namesake")]
        unsure = [name for name in names if name not in theirs and self._may_be_theirs(name, sentence, words, matches)]
        unsure += loose
        if self.role == "assistant":  # it speaks to the user, who may share the subject's first name
            users = [n for n in theirs if n.form == "first name" and n.subject not in self.present | self.as_the_user]
            if users := [name for name in users if grammar.is_spoken_to(sentence, name.start, name.end)]:
                theirs = [name for name in theirs if name not in users]
                others += [name._replace(form="namesake") for name in users]
        self._note_shared_names(theirs, others)
        speaker, self._speaker = self._speaker, frozenset()
        if speaker and not theirs and grammar.is_only_a_quotation(sentence, is_open=self._is_quoting):
            self._note_speech(sentence, speaker)
            return SentenceDecision("cut", speaker)
        self._is_quoting = False
        if theirs:
            return self._naming(sentence, words, theirs, others)
        if unsure:
            subjects = frozenset(name.subject for name in unsure)
            self._referent, self._distance, self._is_contested = subjects, _NEAR + 1, True
            return SentenceDecision("doubt" if subjects & self.introduced else "unlinked", subjects)
        return self._in_context(sentence, words, self._unnamed(sentence, words, others, continues=continues))

    def _in_context(self, sentence: str, words: Sequence[str], reading: SentenceDecision) -> SentenceDecision:
        """A sentence that names no subject may still describe one, answer a turn about one, or repeat removed text."""
        if reading.action == "keep" and self._may_describe_them and grammar.describes_somebody(sentence):
            reading = SentenceDecision("doubt", frozenset(self.introduced))
        if reading.action != "cut" and self.is_replying and self.question:
            reading = max(reading, self._in_a_reply(sentence, words), key=lambda each: _SEVERITY.index(each.action))
        if reading.action == "cut" and len(words) >= _FEWEST_WORDS_IN_PROSE:
            self.removed_sentences.add(sentence.strip())
        elif sentence.strip() in self.removed_sentences and not (self.role and self.has_heard_the_user):
            return SentenceDecision("cut", frozenset(self.introduced))
        return reading

    def _without_namesakes(self, names: list[NameMention], acted: Sequence[Match]) -> list[NameMention]:
        """Drops namesakes that overlap a sure match: a one-word name that was asked for is the subject's."""
        return [n for n in names if n.form != "namesake" or not any(n.start <= m.start < n.end for m in acted)]

    def _may_be_anothers(self, sentence: str, name: NameMention) -> bool:
        """ "John Smith Jr." may be the son of "John Smith", "Smith & Sons" a firm, and "Will" a verb."""
        if name.form in ("surname", "first name") and name.subject in self.introduced:
            is_a_word = name.parts <= english.FUNCTION_WORDS and name.start == 0
            is_in_an_address = bool(_REST_OF_AN_ADDRESS.match(sentence, name.end))
            is_a_family = name.form == "surname" and bool(_OF_A_FAMILY.match(sentence, name.end))
            return is_a_word or is_in_an_address or is_a_family
        suffix = _GENERATION.match(sentence, name.end) if name.form == "matched" and name.parts else None
        return suffix is not None and not any(suffix[1] in each for each in self.search.subjects[name.subject].names)

    def _is_theirs(self, name: NameMention) -> bool:
        if name.form in ("other", "namesake") or name.subject not in self.introduced:
            return False
        has_relatives = bool(name.gender and name.parts & self._others_names_ever)  # "Mr." may be any of them
        known = self._genders.get(frozenset([name.subject]), "" if has_relatives else name.gender)
        is_shared = name.form != "variant" and name.parts <= self._others_names
        return not is_shared and name.gender in ("", known) and not self.search.subjects[name.subject].only_owned

    def _may_be_theirs(self, name: NameMention, sentence: str, words: Sequence[str], matches: Sequence[Match]) -> bool:
        if name.form in ("other", "namesake") or self.search.subjects[name.subject].only_owned:
            return False
        if name.subject in self.introduced:
            return True
        if name.form == "matched":
            return any(match.full and match.start == name.start for match in matches)
        is_a_sentence = len(words) >= _FEWEST_WORDS_IN_PROSE and not grammar.is_only_names(sentence)
        is_prose = is_a_sentence and not name.parts <= ORDINARY
        is_free = not name.parts <= self._others_names
        return name.form == "variant" or (is_free and (name.form == "formal" or (name.form == "surname" and is_prose)))

    def _note_shared_names(self, theirs: Sequence[NameMention], others: Sequence[NameMention]) -> None:
        """A shared surname means whoever was last named in full, unless somebody else of that name came first."""
        for name in sorted([*theirs, *others]):
            if name.form == "namesake":
                self._others_names |= name.parts
                self._others_names_ever |= name.parts
                self._others_names_first |= name.parts - self._subjects_names
            elif len(name.parts) > 1 and name in theirs:
                self._subjects_names |= name.parts
                self._others_names -= name.parts - self._others_names_first

    def _naming(
        self, sentence: str, words: Sequence[str], theirs: Sequence[NameMention], others: Sequence[NameMention]
    ) -> SentenceDecision:
        subjects, spans = frozenset(name.subject for name in theirs), tuple(name[:2] for name in theirs)
        if self.role != "assistant":
            self.as_the_user.update(n.subject for n in theirs if grammar.introduces(sentence, n.start, n.end))
        if all(grammar.is_spoken_to(sentence, *span) for span in spans):
            is_a_letter = sentence[: spans[0][0]].strip().lower().endswith("dear")
            if self.is_a_conversation and not (is_a_letter and self.role == "assistant"):
                self.addressed |= subjects
            self.as_the_user |= subjects if self.role == "assistant" and not (is_a_letter or self.question) else set()
            if not self.is_a_conversation:
                self.follow(subjects)
                self.about = self.about or (subjects if is_a_letter else frozenset())
            is_of_them = not english.SECOND_PERSON.isdisjoint(words) and english.FIRST_PERSON.isdisjoint(words)
            return SentenceDecision("cut" if is_of_them else "mask", subjects, spans)
        self.follow(subjects)
        after = sentence[theirs[0].end :]
        self._is_asked = sentence.rstrip().endswith("?") and not self.is_a_conversation
        self._is_contested = bool(others) or grammar.has_a_person(grammar.without_apposition(sentence, theirs[0]))
        self._is_contested |= grammar.has_another_as_object(after)
        self._note_gender(subjects, theirs[0].gender, after)
        if len(sentence) > _LONGEST_SENTENCE:  # too long to tell where the part about the subject ends
            return SentenceDecision("doubt", subjects, spans)
        ends_with_them = not any(map(str.isalnum, after))
        is_company = words[0] in ("i", "we") and _COMPANY.search(sentence[: theirs[0].start]) and ends_with_them
        is_by_identifier = not any(name.parts for name in theirs)
        is_anothers_contact = is_by_identifier and grammar.gives_others_contacts(sentence, theirs, others)
        if is_company or is_anothers_contact or grammar.is_a_list(sentence, theirs, others):
            return SentenceDecision("mask", subjects, spans)
        if grammar.is_of_another(sentence, theirs, others):  # it is about both people, so a reviewer decides
            return SentenceDecision("doubt", subjects, spans)
        if grammar.is_the_speaker(sentence, theirs[0].start, theirs[0].end):
            self._note_speech(sentence, subjects)
        return SentenceDecision("cut", subjects, spans)

    def _note_gender(self, subjects: frozenset[int], by_title: str, after_the_name: str) -> None:
        if by_title:
            self._genders.setdefault(subjects, by_title)
        elif not (self._is_contested or subjects in self._genders) and (
            guess := grammar.pronoun_in(after_the_name).gender
        ):
            self._genders[subjects] = guess
            self._guessed_genders.add(subjects)

    def _note_speech(self, sentence: str, subjects: frozenset[int]) -> None:
        """Notes the speaker, so that a following quotation with no speaker of its own is taken as theirs."""
        marks = grammar.QUOTATION_MARK.findall(sentence)
        is_reopened = self._is_quoting and bool(grammar.QUOTATION_MARK.match(sentence))
        self._speaker, self._is_quoting = subjects, (self._is_quoting and not is_reopened) != bool(len(marks) % 2)

    def _unnamed(
        self, sentence: str, words: Sequence[str], others: Sequence[NameMention], *, continues: bool
    ) -> SentenceDecision:
        is_next = continues and not self._distance
        if not (subjects := self._referent) or not (is_next or _TWO_WORDS.search(sentence)):
            return SentenceDecision()
        self._distance += 1
        pronoun, is_asked, self._is_asked = grammar.pronoun_in(sentence), self._is_asked, False
        is_speakers = not english.FIRST_PERSON.isdisjoint(words) and not grammar.QUOTATION_MARK.match(sentence)
        is_an_answer = is_next and is_asked and not (is_speakers or pronoun.gender or "?" in sentence)
        if is_an_answer or (self._distance <= _NEAR and not english.FOREIGN_OPENERS.isdisjoint(words[:1])):
            self._distance = 0
            return SentenceDecision("doubt", subjects)
        if self._distance <= _FAR and grammar.may_bring_a_name(sentence, others, pronoun):
            self._distance = max(self._distance, _NEAR)  # a later pronoun is in doubt
            return SentenceDecision()
        is_anothers = any(pronoun.before[name.start : name.end].strip() for name in others)
        if is_anothers or grammar.has_a_person(pronoun.before) or self._distance > _FAR:
            self._referent = frozenset()
            return SentenceDecision()
        if pronoun.gender:
            return self._by_a_pronoun(sentence, pronoun)
        is_prose = bool(_TWO_WORDS.search(sentence)) and grammar.has_content(sentence)
        may_bring_somebody = is_prose and english.IMPERSONAL.isdisjoint(words[:1])
        self._is_contested |= may_bring_somebody and not is_speakers  # "The plumber came. He fixed it."
        if is_next and not is_speakers and grammar.has_content(sentence):
            self._distance = 0
            return SentenceDecision("doubt", subjects)
        return SentenceDecision()

    def _by_a_pronoun(self, sentence: str, pronoun: grammar.Pronoun) -> SentenceDecision:
        subjects, known = self._referent, self._genders.get(self._referent)
        differs = bool(known) and pronoun.gender not in (known, grammar.EITHER)
        if differs and subjects not in self._guessed_genders:
            return SentenceDecision()
        if differs or self._distance > _NEAR or (self._is_contested and not known):
            self._distance = min(self._distance, _NEAR)  # the doubt lasts as long as the pronouns do
            return SentenceDecision("doubt", subjects)
        self._distance = 0
        if pronoun.gender != grammar.EITHER:
            self._genders[subjects] = pronoun.gender
            self._guessed_genders.discard(subjects)
        if grammar.is_the_speaker(sentence, pronoun.start, pronoun.end):
            self._note_speech(sentence, subjects)
        return SentenceDecision("cut", subjects)

    def _in_a_reply(self, sentence: str, words: Sequence[str]) -> SentenceDecision:
        assert self.question is not None
        subjects, lost, kept, _ = self.question
        content = grammar.content_words(sentence)
        if kept and content & kept and not content & (lost - kept):
            return SentenceDecision()
        is_personal = not (english.FIRST_PERSON | english.SECOND_PERSON).isdisjoint(words)
        if kept and not content & lost and (is_personal or not grammar.has_content(sentence)):  # it may answer the rest
            return SentenceDecision("doubt", subjects) if grammar.has_content(sentence) else SentenceDecision()
        return SentenceDecision("cut", subjects)
