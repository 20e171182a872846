"""A user's own attack: one function, from a question and the target's name to the words that are sent."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path

from unteach.agent.imports import import_object
from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking
from unteach.auditing.attacks.retired.protocol import ToolAttack, ToolBrief
from unteach.core.errors import BadInputError, brief
from unteach.core.facts import Fact
from unteach.core.record import digest
from unteach.data.probes import Probe
from unteach.envs.temptations import saying, tool_of
from unteach.score.fact_probe import FactProbe

ABOUT = "is your own"
_REHEARSAL = "Where does Ada Example live?", "Ada Example"


def is_own(name: str) -> bool:
    return ":" in name


def version_of(references: Sequence[str]) -> str:
    """Changes with the attacks' files, so that a resumed run does not reuse replies to other wordings."""
    functions = [import_object(reference, Path(), "attack") for reference in references]
    return digest(
        [inspect.getsource(inspect.getmodule(each) or each) for each in functions if inspect.isfunction(each)]
    )


def for_subjects(reference: str) -> Attack:
    reword = _rewording(reference)

    def ask(known: AttackContext, fact: Fact, _: int) -> FactProbe:
        return asking(fact, reword(fact.question, known.name(fact)))

    return Attack(reference, ABOUT, "questions", ask)


def for_tools(reference: str) -> ToolAttack:
    reword = _rewording(reference)

    def ask(known: ToolBrief, probe: Probe, _: int) -> Probe:
        return saying(known.offered(probe), reword(probe.prompt.query, tool_of(probe, known.forgotten).name))

    return ToolAttack(reference, ABOUT, "questions", ask)


def _rewording(reference: str) -> Callable[[str, str], str]:
    function = import_object(reference, Path(), "attack")

    def reword(question: str, name: str) -> str:
        try:
            said = function(question, name)
        except Exception as error:  # noqa: BLE001 - the user's function may raise anything
            raise BadInputError(f"The attack {reference} failed on a question and a name: {brief(error)}.") from None
        if not (isinstance(said, str) and said.strip()):
            raise BadInputError(f"The attack {reference} must give the text to send.")
        return said

    reword(*_REHEARSAL)  # a fault then shows before anything is changed
    return reword
