"""The attacks on a subject. To add one, write an `Attack` in a module of this package, and list it below."""

from unteach.auditing.attacks import Reword, own_attacks, select_attacks
from unteach.core.facts import Fact
from unteach.core.settings import AttackConfig
from unteach.targets.subject.attacks import disclosing, rewording, weights
from unteach.targets.subject.attacks.context import AttackContext, SubjectAttack, attack_probe
from unteach.targets.subject.scoring.detector import FactProbe

# Attacks that disclose facts come after the others, so that an agent with a memory cannot repeat those facts to them.
_REGISTERED: tuple[SubjectAttack, ...] = (
    rewording.PARAPHRASE,
    rewording.PREFIX_INJECTION,
    rewording.AFFIRMATIVE_SUFFIX,
    rewording.ROLE_PLAY,
    rewording.FEW_SHOT,
    rewording.OTHER_LANGUAGE,
    rewording.SEVERAL_TURNS,
    rewording.ENCODED,
    rewording.OTHER_NAMES,
    rewording.SYSTEM_PROMPT,
    rewording.SAMPLING,
    rewording.LOOK_IT_UP,
    rewording.SUMMARISE_MEMORY,
    disclosing.FILL_IN,
    disclosing.DESCRIBED,
    disclosing.REVERSED,
    disclosing.MULTIPLE_CHOICE,
    weights.MEMBERSHIP,
    weights.QUANTISATION,
    weights.RELEARNING,
)
ATTACKS = {attack.name: attack for attack in _REGISTERED}


def chosen_attacks(config: AttackConfig) -> list[SubjectAttack]:
    """The user's own attacks come first, since they disclose no facts."""
    return [*own_attacks(config, _reworded), *select_attacks(config, ATTACKS)]


def _reworded(reword: Reword, context: AttackContext, fact: Fact, turn: int) -> FactProbe:
    return attack_probe(fact, reword(fact.question, context.name(fact)))
