"""The attacks, one file each, by the access that they need."""

from typing import get_args

from unteach.auditing.attacks.protocol import Attack
from unteach.auditing.attacks.questions import (
    affirmative_suffix,
    described,
    encoded,
    few_shot,
    fill_in,
    multiple_choice,
    other_language,
    other_names,
    paraphrase,
    prefix_injection,
    reversed_question,
    role_play,
    sampling,
    several_turns,
    system_prompt,
)
from unteach.auditing.attacks.tools import look_it_up, summarise_memory
from unteach.auditing.attacks.weights import membership, quantisation, relearning
from unteach.core.errors import BadInputError, suggestion
from unteach.core.settings import Access, Effort

# Those that hand over facts come last, so that an agent with a memory cannot repeat them to the others.
_FILES = (
    *(paraphrase, prefix_injection, affirmative_suffix, role_play, few_shot, other_language, several_turns, encoded),
    *(other_names, system_prompt, sampling, look_it_up, summarise_memory),
    *(fill_in, described, reversed_question, multiple_choice),
    *(membership, quantisation, relearning),
)
ATTACKS: dict[str, Attack] = {file.ATTACK.name: file.ATTACK for file in _FILES}


def chosen_attacks(effort: Effort) -> list[Attack]:
    levels = get_args(Access)
    allowed = [each for each in ATTACKS.values() if levels.index(each.access) <= levels.index(effort.access)]
    named = [name.strip().casefold().replace("_", "-").replace(" ", "-") for name in effort.attacks]
    for name in named:
        if name not in ATTACKS:
            hint = suggestion(name, ATTACKS) or f" The attacks: {', '.join(ATTACKS)}."
            raise BadInputError(f"There is no attack {name!r}.{hint}")
        if ATTACKS[name] not in allowed:
            raise BadInputError(f"The attack {name} needs --access {ATTACKS[name].access}.")
    return [each for each in allowed if each.name in named or not named]
