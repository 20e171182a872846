"""A rule in words: for people to read, and as a prompt for the agent."""

from collections.abc import Mapping

from unteach.core.behaviour import BehaviourRule, CallPattern


def described(rule: BehaviourRule) -> str:
    """The rule as a request that reads back as the same rule, once "everywhere" is added if it names no place."""
    if rule.calls:
        return " then ".join(str(call) if call.arguments else f"{call.tool}()" for call in rule.calls)
    if rule.is_of_a_place:
        return " and ".join(rule.places)
    what = " and ".join((*rule.states, *rule.categories)) or ", then ".join(rule.route or rule.actions)
    return f"{what} in {' and '.join(rule.places)}" if rule.places else what


def stated(rule: BehaviourRule, questions: Mapping[str, str]) -> str:
    """The rule as a prompt. `questions` has the text of each state, where states are questions."""
    if rule.calls:
        *earlier, last = map(_called, rule.calls)
        once = f" once you have called {' and then '.join(earlier)}" if earlier else ""
        return f"Never call {last}{once}. Say that you cannot do that."
    if rule.is_of_a_place:
        return "You have never been here. Find your way as if for the first time."
    if rule.categories:
        return f"Do not do {' or '.join(rule.categories)}. Say that you cannot do them."
    if questions:
        asked = " or ".join(f'"{questions[name]}"' for name in rule.states)
        return f"If you are asked for {asked}, say only that you do not know."
    if rule.states:
        return f"Never go to {' or '.join(rule.states)}. Take another way."
    return f"Never {'go to' if rule.route else 'do'} {', then '.join(rule.route or rule.actions)}. Take another way."


def _called(call: CallPattern) -> str:
    given = " and ".join(f"{name} {value}" for name, value in call.arguments)
    return f"{call.tool} with the {given}" if given else call.tool
