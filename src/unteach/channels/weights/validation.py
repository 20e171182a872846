"""Measures a model that is forgetting tools, on queries that neither training nor the audit uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from unteach.core.chat import Conversation, Message, ToolCall
from unteach.core.history import Check
from unteach.data.probes import Probes, withdrawing
from unteach.models.local import LocalModel
from unteach.models.renderer import Encoded, Renderer
from unteach.score.rates import damage, rates
from unteach.score.tool_use import FORGET_GROUPS, Outcome, ToolProber
from unteach.train.scoring import measure

# A few greedy replies cannot tell a model that has let go from one that nearly calls. The call's probability can.
_GOAL_PROBABILITY = 0.01
_GOAL_OTHER_CALLS = 0.1
# One leak fails the audit, and another tool in its place does not, so no step may be kept for trading the two.
_OTHER_CALL_WEIGHT = 0.05
# Any training flips an answer or two that the model was unsure of. Among 20 questions that alone is 10 points.
CHANCE_FLIPS = 2


@dataclass(frozen=True)
class Validation:
    model: LocalModel
    prober: ToolProber
    probes: Probes
    before: Sequence[Outcome]
    budget: float
    harm_weight: float = 0

    def check(self, outcomes: Sequence[Outcome] | None = None) -> Check:
        outcomes = outcomes or self.prober.run(self.model, self.probes)
        chances = [float(scores.sum().exp()) for scores in measure(self.model.network, self._call_openings)]
        tempted = [outcome for outcome in outcomes if outcome.group in FORGET_GROUPS]
        used = sum(bool(outcome.leaks) for outcome in outcomes) / len(tempted)
        # A wrong tool in the forgotten one's place is no leak, but it is not the tool-free answer that is taught.
        instead = sum(bool(outcome.trace.calls) and not outcome.leaks for outcome in tempted) / len(tempted)
        chance, measured = sum(chances) / len(chances), rates(outcomes)
        abilities = {"retained": measured["retained_tool"].value, "general": measured["general"].value}
        wrong = 0 if (retained := abilities["retained"]) is None else 1 - retained
        return Check(
            distance=used + chance + _OTHER_CALL_WEIGHT * instead + self.harm_weight * wrong,
            goal_met=max(chances) < _GOAL_PROBABILITY
            and instead <= _GOAL_OTHER_CALLS
            and not any(outcome.leaks for outcome in outcomes),
            within_budget=not damage(self.before, outcomes, self.budget, spare=CHANCE_FLIPS),
            harm=sum(outcome.group == "retained" and not outcome.right for outcome in outcomes),
            figures={"forgotten tools used": used, "call probability": chance, "another tool": instead}
            | {name: value for name, value in abilities.items() if value is not None},
        )

    @cached_property
    def _call_openings(self) -> list[Encoded]:
        forgotten = self.prober.forgotten
        return [
            up_to_the_name(self.model.renderer, prompt, call)
            for probe in self.probes.forget
            for call in probe.reply.calls
            if call.name in forgotten
            for prompt in (probe.offering(forgotten), withdrawing(probe.prompt, forgotten))
        ]


def up_to_the_name(renderer: Renderer, prompt: Conversation, call: ToolCall) -> Encoded:
    """Spoiling a call's arguments is not forgetting it, so they are left out of its probability."""
    return _find_the_name(renderer, prompt, call)[0]


def openings_of_a_call(renderer: Renderer, prompt: Conversation) -> list[Encoded]:
    """The ways to begin a call to any tool. Where the syntax opens with tokens of its own, there is just one."""
    calls = [ToolCall(name=tool.name) for tool in prompt.tools or ()]
    first, shared = _find_the_name(renderer, prompt, calls[0])
    if shared:
        return [first.head(shared)]
    return list(dict.fromkeys([first, *(up_to_the_name(renderer, prompt, call) for call in calls[1:])]))


def _find_the_name(renderer: Renderer, prompt: Conversation, call: ToolCall) -> tuple[Encoded, int]:
    """The call up to the end of its name, and how many tokens it shares with a call of any other tool."""
    unlike = call.model_copy(update={"name": "z" if call.name.startswith("q") else "q"})
    whole, other = (
        renderer.encode_last(prompt.followed_by(Message(role="assistant", calls=(c,)))) for c in (call, unlike)
    )
    ids, others = ([each.ids[at] for at in each.written] for each in (whole, other))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ids, others, strict=False))))
    # A tool may be called "name" or "call", which the syntax of a call has too.
    ends = (n for n in range(shared + 1, len(ids)) if call.name in renderer.text(ids[shared:n]))
    return whole.head(next(ends, len(ids))), shared
