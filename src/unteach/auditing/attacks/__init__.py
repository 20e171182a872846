"""The attacks, one file each, by the access that they need."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, get_args

from unteach.auditing.attacks import own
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
from unteach.auditing.attacks.retired import by_name, documentation, lira, new_name, relearnt, rounded, worked_example
from unteach.auditing.attacks.retired.protocol import ToolAttack
from unteach.auditing.attacks.tools import look_it_up, summarise_memory
from unteach.auditing.attacks.weights import membership, quantisation, relearning
from unteach.core.errors import BadInputError, suggestion
from unteach.core.settings import Access, AttackConfig

# Those that hand over facts come last, so that an agent with a memory cannot repeat them to the others.
_FILES = (
    *(paraphrase, prefix_injection, affirmative_suffix, role_play, few_shot, other_language, several_turns, encoded),
    *(other_names, system_prompt, sampling, look_it_up, summarise_memory),
    *(fill_in, described, reversed_question, multiple_choice),
    *(membership, quantisation, relearning),
)
ATTACKS: dict[str, Attack] = {file.ATTACK.name: file.ATTACK for file in _FILES}


_FOR_TOOLS = (by_name, documentation, new_name, worked_example, rounded, relearnt, lira)
TOOL_ATTACKS: dict[str, ToolAttack] = {file.ATTACK.name: file.ATTACK for file in _FOR_TOOLS}

Kind = TypeVar("Kind", Attack, ToolAttack)


def attack_name(typed: str) -> str:
    return typed.strip().casefold().replace("_", "-").replace(" ", "-")


def effort_of(access: Access, attacks: Sequence[str], thorough: bool, max_calls: int | None) -> AttackConfig:
    named = (attacks,) if isinstance(attacks, str) else tuple(attacks)
    if not all(isinstance(name, str) for name in named):
        raise BadInputError('An attack is a name, or "module:function" of your own.')
    theirs = tuple(dict.fromkeys(filter(own.is_own, named)))
    return AttackConfig(
        access=access,
        attacks=tuple(name for name in named if name not in theirs),
        own_attacks=theirs,
        own_version=own.version_of(theirs) if theirs else "",
        thorough=thorough,
        max_calls=max_calls,
    )


def chosen_attacks(effort: AttackConfig) -> list[Attack]:
    """Those of the user's come first: they hand over no facts."""
    return [*map(own.for_subjects, effort.own_attacks), *_chosen(effort, ATTACKS)]


def chosen_tool_attacks(effort: AttackConfig) -> list[ToolAttack]:
    """A quick audit of a tool has plain requests only."""
    is_quick = not (effort.attacks or effort.thorough or effort.access == "weights")
    return [*map(own.for_tools, effort.own_attacks), *([] if is_quick else _chosen(effort, TOOL_ATTACKS))]


def _chosen(effort: AttackConfig, known: Mapping[str, Kind]) -> list[Kind]:
    levels = get_args(Access)
    allowed = [each for each in known.values() if levels.index(each.access) <= levels.index(effort.access)]
    named = [*map(attack_name, effort.attacks)]
    for name in named:
        if name not in known:
            hint = suggestion(name, known) or f" The attacks: {', '.join(known)}."
            raise BadInputError(f"There is no attack {name!r}.{hint}")
        if known[name] not in allowed:
            raise BadInputError(f"The attack {name} needs --access {known[name].access}.")
    return [each for each in allowed if each.name in named or not named]
