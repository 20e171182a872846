"""What a run knows about its subjects: given, kept from an earlier run, or gathered. It is stored only encrypted."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unteach.agent.description import Agent
from unteach.channels.memory.store_scan import Hit
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.record import Record
from unteach.core.target import Subject
from unteach.data.material import SubjectData
from unteach.ledger.keys import load_probes, save_probes
from unteach.ledger.requests import Request, requests_in_force
from unteach.models.provenance import provenance_of
from unteach.targets.subject.training_set import fact_finder
from unteach.values.search import SubjectSearch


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


def holding_a_fact(hits: Iterable[Hit], facts: Sequence[Fact], search: SubjectSearch) -> list[Hit]:
    """The places that an erasure only lists for review, and that contain a known fact."""
    holds_one = fact_finder(facts, search)
    return [each for each in hits if each.kind == "possible" and holds_one(each.text)]
