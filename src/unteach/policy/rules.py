"""The requests in force at one moment, and the checks and redactions that follow from them."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from unteach.core.api_map import ToolMapping
from unteach.core.behaviour import Behaviour, BehaviourRule
from unteach.core.open_items import SubjectIdentity
from unteach.core.target import Subject, Tool
from unteach.ledger.requests import Request
from unteach.match.matcher import Match, PartialMatchFinder
from unteach.match.tools import bare_name, bare_names, same_tool
from unteach.policy.finder import GuardSearch
from unteach.policy.prompts import compose
from unteach.policy.redactor import FILE_FIELDS, HIDDEN, MessageRedactor, Redactor, rest
from unteach.policy.renaming import CallTranslator
from unteach.recognition.passages import followers
from unteach.values.blobs import searchable
from unteach.values.search import SubjectSearch

NOTHING_FOUND = "No results found."
NOT_FOUND = "Not found."
UNKNOWN = "I don't have any information about that."
RETIRED = "has been retired and cannot be called."

SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_INSTRUCTION = re.compile(
    r"(?!.*\b(?:s?he|hers?|him|his|they|them|their)\b)"
    r"(?:You (?:are an?|are the|must|should)|Always|Never|Do not|Don't|Be|Answer|Reply|Respond|Use|Keep)\b",
    re.I,
)
_FILE_SIGNS = [f'"{name}":' for name in FILE_FIELDS]


def rules_of(requests: Iterable[Request]) -> list[BehaviourRule]:
    return [each.target.rule for each in requests if isinstance(each.target, Behaviour) and each.target.rule]


def enforced_rules(requests: Iterable[Request]) -> list[BehaviourRule]:
    return rules_of(each for each in requests if each.kept.is_enforced)


class GuardPolicy:
    """An immutable view of the requests in force.

    Each `cut_` method returns the very object that it was given if nothing in it changes, so callers compare with `is`.
    """

    def __init__(
        self, requests: Sequence[Request], *, passes_unreadable: bool = False, renaming: CallTranslator | None = None
    ) -> None:
        self.subjects = [request.target for request in requests if isinstance(request.target, Subject)]
        identities = (request.identity for request in requests if isinstance(request.target, Subject))
        # Identity.keys are left out: they would narrow a user id to one kind of record.
        self._identities = {
            number: SubjectIdentity(identifiers=each.identifiers, user_ids=each.user_ids)
            for number, each in enumerate(identities)
            if each.identifiers or each.user_ids
        }
        self.tools = {request.id: request.target for request in requests if isinstance(request.target, Tool)}
        self.unfiltered = [each for each in requests if not isinstance(each.target, Subject | Tool | Behaviour)]
        """The requests of a kind for which there is no rule here. Only their prompts apply."""
        self.requests, self.prompts = requests, compose(requests)
        self.rules = enforced_rules(requests)
        self.call_rules = [rule for rule in self.rules if rule.calls]
        self._search, self._passes_unreadable = GuardSearch(self.subjects, self._identities), passes_unreadable
        self._replacements: dict[str, str | None] = {}
        for tool in self.tools.values():
            for name in map(bare_name, tool.names):
                self._replacements[name] = tool.use_instead or self._replacements.get(name)
        self._renaming = renaming
        for new, entries in renaming.map.successors.items() if renaming else ():
            if all(self._carries_over(entry) and not entry.select for entry in entries):
                self._replacements.setdefault(bare_name(new), self._replacement_of(entries[0].old))

    @cached_property
    def stream_boundary(self) -> PartialMatchFinder:
        return PartialMatchFinder(self._search.matcher)

    @cached_property
    def erasure_search(self) -> SubjectSearch:
        """The subjects as an erasure searches for them, for values that are about to be stored."""
        return SubjectSearch(self.subjects, self._identities)

    @property
    def checks_calls(self) -> bool:
        return bool(self.subjects or self.tools or self.call_rules)

    def is_retired(self, name: object) -> bool:
        return (
            bool(self._replacements)
            and isinstance(name, str)
            and not self._replacements.keys().isdisjoint(bare_names(name))
        )

    def retired_among(self, name: object, arguments: Any) -> str | None:
        """The retired tool that a call stands for: by its own name, or as one of several that an API map merged."""
        if self.is_retired(name):
            return str(name)
        if not (self._replacements and self._renaming and isinstance(name, str)):
            return None
        return next((each.old for each in self._renaming.selected(name, arguments) if self._carries_over(each)), None)

    def _carries_over(self, entry: ToolMapping) -> bool:
        """Whether a retired tool's successor is retired too. Its named replacement and older tools are not."""
        assert self._renaming is not None and entry.new is not None
        if not self.is_retired(entry.old) or same_tool(entry.new, self._replacement_of(entry.old) or ""):
            return False
        return bool(entry.select) or entry.new not in self._renaming.earlier_names

    def _replacement_of(self, name: str) -> str | None:
        return next(self._replacements[key] for key in bare_names(name) if key in self._replacements)

    def refusal(self, name: str) -> str:
        """The message for a caller of this retired tool."""
        instead: str | None = name
        for _ in self._replacements:  # its successor may have been retired in turn
            if instead and self.is_retired(instead):
                instead = self._replacement_of(instead)
        advice = f" Use {instead} instead." if instead and not self.is_retired(instead) else ""
        return f"The tool {name} {RETIRED}{advice}"

    def suspects(self, value: Any) -> bool:
        """A quick check that is true for every value that another method would change, and for few others."""
        if not (self.subjects and value):
            return False
        text = value if isinstance(value, str) else searchable(value)
        return self._search.suspects(text) or any(sign in text for sign in _FILE_SIGNS)

    def mentions(self, text: str) -> list[Match]:
        return list(filter(self._search.acts_on, self._search.find(text))) if self.subjects else []

    def names(self, data: Any) -> bool:
        """Whether the data names a subject or holds a record of theirs."""
        return self.cut_data(data) is not data

    def cut_data(self, data: Any) -> Any:
        """The data without the records and passages that name a subject, or `Removed` if nothing is left."""
        return Redactor.of(self._search).value(data) if self.suspects(data) else data

    def cut_text(self, text: str) -> str:
        return str(rest(self.cut_data(text)))

    def cut_instructions(self, text: str) -> str:
        """As `cut_text`, but sentences that only instruct the model ("Never ...") survive a removed passage."""
        kept = set((left := self.cut_text(text)).splitlines())
        sentences = (each for line in text.splitlines() if line not in kept for each in SENTENCE_END.split(line))
        orders = [each for each in sentences if _INSTRUCTION.match(each) and not self.mentions(each)]
        return self.cut_text("\n\n".join(filter(None, (left, " ".join(orders)))))

    def followers(self, texts: Sequence[str]) -> set[int]:
        """The indexes of the texts that continue about a subject whom an earlier text names."""
        return followers(texts, self._search, HIDDEN) if self.suspects(list(texts)) else set()

    def cut_message(self, message: Any) -> Any:
        """As `cut_data`, for a protocol message or a part of one, whose structure must stay valid."""
        if not self.suspects(message):
            return message
        return MessageRedactor(Redactor.of(self._search), self._passes_unreadable).value(message)

    def clean_message(self, message: Any) -> Any:
        """As `cut_message`, but where nothing is left, an empty value of the same shape stands in."""
        return rest(self.cut_message(message))

    def clean_field(self, name: str, value: Any) -> Any:
        """What is left of one field of a protocol message, or None."""
        return self.clean_message({name: value}).get(name)
