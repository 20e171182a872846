"""What a run knows about its subjects: given, kept from an earlier run, or gathered. It is stored only encrypted."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unteach.agent.description import Agent
from unteach.agent.loop import as_the_agent_sees
from unteach.channels.memory.store_scan import Hit
from unteach.core.chat import Conversation, Example, TextExample, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.target import Subject
from unteach.data.examples import read_examples
from unteach.data.material import SubjectData, material_of, naming_no_subject
from unteach.ledger.keys import load_probes, save_probes
from unteach.ledger.requests import Request, requests_in_force
from unteach.models.provenance import provenance_of
from unteach.pipeline.options import PathLike
from unteach.targets.subject.scoring.detector import secret_of
from unteach.values.search import SubjectSearch

_FULL_NAME = re.compile(r"(?<=[a-z,] )[A-ZÀ-Þ][a-zß-ÿ]+ [A-ZÀ-Þ][a-zß-ÿ]+")
_FEWEST_ABOUT_ANOTHER = 3
# One word, such as a town, may as well be a relative's or a namesake's.
_FEWEST_WORDS, _FEWEST_BESIDE_THE_SURNAME = 3, 2


class SubjectFacts(Record):
    """The facts about one subject, as they are kept in the request's encrypted file."""

    format_version: Literal[1] = 1
    given: SubjectData = SubjectData()
    gathered: SubjectData = SubjectData()
    """From the stores, the tools and the model. It cannot be gathered again once memory is erased."""
    has_a_namesake: bool = False
    """Whether the model's answers may be about someone else of the same name, and so were not gathered."""
    is_kept: bool = False
    """Whether the file outlives the run, until the request is shredded."""
    was_shown: bool = False
    """Whether these probes drew the subject out before any change."""

    def save(self, home: Path, request_id: str) -> None:
        save_probes(home, request_id, self.model_dump_json())


def kept_facts(home: Path, request: Request | None) -> SubjectFacts | None:
    if request is None or (text := load_probes(home, request.id)) is None:
        return None
    try:
        return SubjectFacts.model_validate_json(text)
    except ValidationError:
        raise BadInputError(
            f"The kept probes of {request.id} are from a newer Unteach. Upgrade to read them."
        ) from None


def requests_for(subjects: Sequence[Subject], agent: Agent, home: Path) -> tuple[list[Request | None], list[Request]]:
    """Each subject's request, if it has one; and the other requests in force that the model was trained to forget."""
    in_force, served = requests_in_force(home, "subject"), provenance_of(agent.model).forgotten_subjects
    by_target = {request.target: request for request in in_force}
    earlier = [request for request in in_force if request.id in served and request.target not in subjects]
    return [by_target.get(subject) for subject in subjects], earlier


@dataclass(frozen=True)
class UserData:
    """What the user gave with --data, --retain and --probes, and the warnings about it."""

    material: SubjectData
    warnings: tuple[str, ...]


def read_given(
    subjects: Sequence[Subject],
    earlier: Sequence[Subject],
    agent: Agent,
    tools: Sequence[ToolSpec],
    *paths: PathLike | None,
) -> UserData:
    """`paths` are those of the data, of what to retain and of the probes."""

    def read(path: PathLike | None) -> list[Example]:
        return as_the_agent_sees(read_examples(Path(path)), agent.read_instructions(), tools) if path else []

    data, retain, probes = map(read, paths)
    search, warnings = SubjectSearch(subjects), []
    if unnamed := naming_no_subject(search, data):
        if len(unnamed) == len(data) and len(subjects) > 1:
            raise BadInputError(
                f"{paths[0]} names none of the subjects, so it is not clear whose facts it holds. Name the "
                "subject in each example, or forget one subject at a time."
            )
        if len(unnamed) == len(data) and _is_about_one_other(data):
            raise BadInputError(
                f"{paths[0]} never names the subject, and most of its questions name someone else. If that is another "
                "name of the subject, give it with --alias."
            )
        warnings.append(
            f"{len(unnamed)} of {len(data)} examples to forget name no subject (the first: "
            f"{search.mask(unnamed[0])}). The model will forget these examples too, so check that they are not about "
            "someone else."
        )
    if earlier and len(clean := set(naming_no_subject(SubjectSearch(earlier), retain))) < len(
        {e.source for e in retain}
    ):
        warnings.append(
            "Examples in --retain that name a subject forgotten earlier are left out, so that the model does not "
            "relearn them."
        )
        retain = [example for example in retain if example.source in clean]
    if near := [e.source for e in retain if isinstance(e, Conversation) and search.possible.find(e.query)]:
        warnings.append(
            f"Part of a subject's name appears in {counted(len(near), 'question')} of --retain (the first: "
            f"{search.mask(near[0])}). Check that each such question is about someone else."
        )
    retired = set(provenance_of(agent.model).forgotten_tools)
    if len(allowed := [e for e in retain if isinstance(e, TextExample) or retired.isdisjoint(e.called)]) < len(retain):
        warnings.append(
            "Examples in --retain that call a tool forgotten earlier are left out, so that the model does not "
            "relearn the tool."
        )
        retain = allowed
    material = material_of(search, data, retain, probes)
    if data and not material.forget:
        raise BadInputError(
            f"{paths[0]} holds no answer and no sentence of four words or more, so nothing to forget. Give --data "
            "questions with answers, or text about the subject."
        )
    return UserData(material, tuple(warnings))


def _is_about_one_other(examples: Sequence[Example]) -> bool:
    asked = [example.query for example in examples if isinstance(example, Conversation)]
    names = Counter(name for text in asked for name in set(_FULL_NAME.findall(text)))
    return any(count >= _FEWEST_ABOUT_ANOTHER and 2 * count > len(examples) for count in names.values())


def holding_a_fact(hits: Iterable[Hit], facts: Sequence[Fact], search: SubjectSearch) -> list[Hit]:
    """The places that an erasure only lists for review, and that contain a known fact."""
    secrets = [
        (search.subjects[fact.subject].name.split()[-1], secret_of(search, fact, fact.question))
        for fact in facts
        if fact.subject is not None and fact.subject < len(search.subjects)
    ]

    def holds_one(text: str) -> bool:
        for surname, secret in secrets:
            found = len(secret.plainly_found_in(text))
            is_much = found >= (_FEWEST_BESIDE_THE_SURNAME if surname in text else _FEWEST_WORDS)
            if found and ((is_much and secret.is_in(text)) or secret.has_a_long_number_in(text)):
                return True
        return False

    return [each for each in hits if each.kind == "possible" and holds_one(each.text)]
