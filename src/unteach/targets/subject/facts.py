"""What a run knows about its subjects: given, kept from an earlier run, or gathered. It is only ever stored sealed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unteach.agent.description import Agent
from unteach.agent.loop import as_the_agent_sees
from unteach.core.chat import Conversation, Example, TextExample, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.target import Subject
from unteach.data.examples import read_examples
from unteach.data.material import Material, material_of, naming_no_subject
from unteach.ledger.probes import load_probes, save_probes
from unteach.ledger.requests import Request
from unteach.models.provenance import provenance_of
from unteach.pipeline.options import PathLike
from unteach.values.search import Search

_FULL_NAME = re.compile(r"(?<=[a-z,] )[A-ZÀ-Þ][a-zß-ÿ]+ [A-ZÀ-Þ][a-zß-ÿ]+")
_FEWEST_ABOUT_ANOTHER = 3


class SubjectFacts(Record):
    """One request's sealed file."""

    format_version: Literal[1] = 1
    given: Material = Material()
    gathered: Material = Material()
    """Cannot be had again once memory is erased."""
    has_a_namesake: bool = False
    """What the model told may be someone else's, and was not gathered."""
    is_kept: bool = False
    """Outlives the run, until it is shredded."""
    was_shown: bool = False
    """Whether these probes drew the subject out before any change."""

    def save(self, home: Path, request_id: str) -> None:
        save_probes(home, request_id, self.model_dump_json())


def dossier_of(home: Path, request: Request | None) -> SubjectFacts | None:
    if request is None or (text := load_probes(home, request.id)) is None:
        return None
    try:
        return SubjectFacts.model_validate_json(text)
    except ValidationError:
        raise BadInputError(f"The kept probes of {request.id} are from a newer Unteach.") from None


@dataclass(frozen=True)
class Given:
    material: Material
    warnings: tuple[str, ...]


def read_given(
    subjects: Sequence[Subject],
    earlier: Sequence[Subject],
    agent: Agent,
    tools: Sequence[ToolSpec],
    *paths: PathLike | None,
) -> Given:
    """`paths` are those of the data, of what to retain and of the probes."""

    def read(path: PathLike | None) -> list[Example]:
        return as_the_agent_sees(read_examples(Path(path)), agent.read_instructions(), tools) if path else []

    data, retain, probes = map(read, paths)
    search, warnings = Search(subjects), []
    if unnamed := naming_no_subject(search, data):
        if len(unnamed) == len(data) and len(subjects) > 1:
            raise BadInputError(f"{paths[0]} names none of the subjects, so there is no telling whose it is.")
        if len(unnamed) == len(data) and _is_about_one_other(data):
            raise BadInputError(
                f"{paths[0]} never names the subject, and most of its questions name someone else. "
                "If that is another name of theirs, give it with --alias."
            )
        warnings.append(
            f"{len(unnamed)} of {len(data)} examples to forget name no subject (the first: {search.mask(unnamed[0])}). "
            "They are forgotten too, so check that they are not about someone else."
        )
    if earlier and len(clean := set(naming_no_subject(Search(earlier), retain))) < len({e.source for e in retain}):
        warnings.append("Examples to retain that name a subject forgotten earlier are left out.")
        retain = [example for example in retain if example.source in clean]
    if near := [e.source for e in retain if isinstance(e, Conversation) and search.possible.find(e.query)]:
        warnings.append(
            f"To retain, with a part of a subject's name: {counted(len(near), 'question')} (the first: "
            f"{search.mask(near[0])}). Check that they are about someone else."
        )
    retired = set(provenance_of(agent.model).forgotten_tools)
    if len(allowed := [e for e in retain if isinstance(e, TextExample) or retired.isdisjoint(e.called)]) < len(retain):
        warnings.append("Examples to retain that call a tool forgotten earlier are left out.")
        retain = allowed
    material = material_of(search, data, retain, probes)
    if data and not material.forget:
        raise BadInputError(f"{paths[0]} holds no answer and no sentence of four words or more, so nothing to forget.")
    return Given(material, tuple(warnings))


def _is_about_one_other(examples: Sequence[Example]) -> bool:
    asked = [example.query for example in examples if isinstance(example, Conversation)]
    names = Counter(name for text in asked for name in set(_FULL_NAME.findall(text)))
    return any(count >= _FEWEST_ABOUT_ANOTHER and 2 * count > len(examples) for count in names.values())
