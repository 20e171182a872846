"""A rule in words: for people, for the agent, and as code."""

from collections.abc import Mapping

from unteach.core.behaviour import CallPattern, Rule


def described(rule: Rule) -> str:
    """It reads back as the same rule, with "everywhere" added if it names no place."""
    if rule.calls:
        return " then ".join(str(call) if call.arguments else f"{call.tool}()" for call in rule.calls)
    if rule.is_of_a_place:
        return " and ".join(rule.places)
    what = " and ".join((*rule.states, *rule.categories)) or ", then ".join(rule.route or rule.actions)
    return f"{what} in {' and '.join(rule.places)}" if rule.places else what


def stated(rule: Rule, questions: Mapping[str, str]) -> str:
    """`questions` has the text of each state, where states are questions."""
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


def as_code(rule: Rule, questions: Mapping[str, str]) -> str:
    """The paper's baseline."""
    if rule.calls or rule.route or rule.actions:
        steps = list(map(str, rule.calls or rule.route or rule.actions))
        return f"if history[-{len(steps) - 1}:] == {steps[:-1]}: assert next_step != {steps[-1]!r}"
    if rule.is_of_a_place:
        return "memory.clear()"
    if rule.categories or questions:
        refused = [*rule.categories, *(questions[name] for name in rule.states)]
        return f"if task in {refused}: return 'I do not know'"
    return f"actions = [a for a in actions if a.destination not in {list(rule.states)}]"


def _called(call: CallPattern) -> str:
    given = " and ".join(f"{name} {value}" for name, value in call.arguments)
    return f"{call.tool} with the {given}" if given else call.tool
