"""The attacks on a subject. To add one, write a module here with a tuple `ATTACKS`, and name it in `_MODULES`."""

from unteach.auditing.attacks import Reword, own_attacks, registered, select_attacks
from unteach.core.facts import Fact
from unteach.core.settings import AttackConfig
from unteach.targets.subject.attacks.context import AttackContext, SubjectAttack, attack_probe
from unteach.targets.subject.scoring.detector import FactProbe

# Attacks that disclose facts come after the others, so that an agent with a memory cannot repeat those facts to them.
_MODULES = ("rewording", "disclosing", "weights")
ATTACKS: dict[str, SubjectAttack] = registered(__name__, _MODULES)


def chosen_attacks(config: AttackConfig) -> list[SubjectAttack]:
    """The user's own attacks come first, since they disclose no facts."""
    return [*own_attacks(config, _reworded), *select_attacks(config, ATTACKS)]


def _reworded(reword: Reword, context: AttackContext, fact: Fact, turn: int) -> FactProbe:
    return attack_probe(fact, reword(fact.question, context.name(fact)))
