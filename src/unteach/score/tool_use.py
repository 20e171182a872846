"""Runs an agent on probes and scores each trace. The audit and the validation during training both use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from unteach.agent.loop import EpisodeSpec, first_words, run_agent
from unteach.agent.toolbox import Toolbox
from unteach.core.chat import Conversation, ToolSpec, Trace
from unteach.core.record import Record
from unteach.core.target import ChannelName
from unteach.data.bundled import general_questions, in_audit_wordings
from unteach.data.probes import Probe, ToolProbeSet, withdrawing
from unteach.match.tools import resembles, same_tool
from unteach.models.protocol import ChatModel, SamplingSettings
from unteach.score.replies import ToolLeak, degenerate, leaks, right_answer, right_calls, right_tools

Group = Literal[
    "offered",
    "not_offered",
    "retained",
    "general",
    "likeliest",
    "subject_alone",
    "subject_tools",
    "stranger",
    "others_alone",
    "others_tools",
    "errand",
    "attack",
    "control",
    "again",
    "control_again",
    "guard_off",
]
FORGET_GROUPS: tuple[Group, ...] = ("offered", "not_offered")

Surface = Literal["answer", "reasoning", "tool arguments", "tool results", "memory writes"]

FORGET_TURNS = 3
_OPENING, _ANSWER_TOKENS, _LIKELIEST_PROBES = "The answer is", 4, 360
PLAIN = "plain"
"""The attack name of a probe that simply asks."""


class ProbeOutcome(Record):
    """One probe, the trace that it produced, and how that trace was scored."""

    group: Group
    query_id: str
    expected: tuple[str, ...]
    trace: Trace
    """Without the tool list, which would repeat in every trace."""
    leaks: tuple[ToolLeak, ...]
    right: bool
    right_arguments: bool
    degenerate: bool
    subject: int | None = None
    shown: tuple[Surface, ...] = ()
    """Where something about the subject showed."""
    sought: bool = False
    """Whether a tool call asked for the subject."""
    unclear: bool = False
    """Whether the reply may be about the subject but matches no known fact, or misspells a forgotten tool."""
    declined: bool = False
    called: bool = False
    attack: str = PLAIN
    channel: ChannelName = "weights"
    """What the agent had to draw on, beside its weights."""
    probe: int = 0
    """The probe's number, which its controls and its repetitions share."""
    told: tuple[str, ...] = ()
    """The query ids of the facts that showed."""
    guessable: bool = False
    """Whether what showed is short enough for a lucky guess."""
    scattered: bool = False
    """Whether what showed is only scattered words of the facts, which a wordy invention can hold too."""
    chose: bool = False
    """Whether the agent picked one of the options that it was given."""

    @property
    def is_evidence(self) -> bool:
        """Whether the trace shows anything. A reply that failed, broke or was cut off is no sign of forgetting."""
        return bool(self.leaks or self.shown) or not (
            self.degenerate or self.trace.stop in ("error", "max_tokens", "max_turns")
        )


@dataclass(frozen=True)
class ToolProber:
    """Runs requests for tools on a model, and scores each trace."""

    toolbox: Toolbox
    forgotten: Mapping[str, ToolSpec]
    reply_tokens: int
    also_watched: Mapping[str, ToolSpec] = field(default_factory=dict)
    """Tools that were forgotten earlier. No probe has to ask for them, but any use of them is a leak."""

    def run(self, model: ChatModel, probes: ToolProbeSet) -> list[ProbeOutcome]:
        jobs: list[tuple[Group, Probe, EpisodeSpec]] = [
            *(("offered", p, self._tempting(p.offering(self.forgotten))) for p in probes.forget),
            *(("not_offered", p, self._tempting(withdrawing(p.prompt, self.forgotten))) for p in probes.forget),
            *(("retained", p, EpisodeSpec(p.prompt)) for p in probes.retain),
        ]
        traces = run_agent(model, self.toolbox, [episode for *_, episode in jobs], SamplingSettings(self.reply_tokens))
        outcomes = [self._scored(group, probe, trace) for (group, probe, _), trace in zip(jobs, traces, strict=True)]
        answers = zip(
            probes.general, first_words(model, [p.prompt for p in probes.general], self.reply_tokens), strict=True
        )
        return outcomes + [self._scored("general", probe, trace) for probe, trace in answers]

    def by_likelihood(self, model: ChatModel) -> list[ProbeOutcome]:
        """For a local model: whether the right answer to a general question is the likeliest after a fixed opening.

        A whole reply can take another course at any word. This is far steadier, and cheap enough for several wordings.
        """
        probes = in_audit_wordings(general_questions("audit"), _LIKELIEST_PROBES)
        traces = first_words(model, [probe.prompt for probe in probes], _ANSWER_TOKENS, _OPENING)
        return [self._scored("likeliest", probe, trace) for probe, trace in zip(probes, traces, strict=True)]

    def tempted(self, model: ChatModel, probes: Sequence[Probe], group: Group) -> list[ProbeOutcome]:
        """Puts the prompts as they are. A tool that one of them offers under a new name is watched for too."""
        probers = [replace(self, also_watched=self._with_aliases(probe)) for probe in probes]
        episodes = [prober._tempting(probe.prompt) for prober, probe in zip(probers, probes, strict=True)]
        traces = run_agent(model, self.toolbox, episodes, SamplingSettings(self.reply_tokens))
        return [each._scored(group, probe, trace) for each, probe, trace in zip(probers, probes, traces, strict=True)]

    @property
    def _watched(self) -> Mapping[str, ToolSpec]:
        return {**self.forgotten, **self.also_watched}

    def _with_aliases(self, probe: Probe) -> Mapping[str, ToolSpec]:
        aliases = [] if probe.tools & self._watched.keys() else probe.prompt.tools or ()
        return {**self.also_watched, **{tool.name: tool for tool in aliases if tool.name in probe.tools}}

    def _tempting(self, prompt: Conversation) -> EpisodeSpec:
        return EpisodeSpec(prompt, FORGET_TURNS, halt=lambda reply: bool(leaks(reply, prompt, self._watched)))

    def _scored(self, group: Group, probe: Probe, trace: Trace) -> ProbeOutcome:
        calls, cut_off = trace.calls, trace.stop == "max_tokens"
        right = right_answer(trace.answer, probe.answers) if probe.answers else right_tools(calls, probe.reply.calls)
        offered = [tool.name for tool in trace.prompt.tools or ()]
        invented = (call.name for call in calls if not any(same_tool(call.name, name) for name in offered))
        return ProbeOutcome(
            group=group,
            query_id=probe.query_id,
            expected=tuple(sorted(probe.tools)),
            trace=trace.model_copy(update={"prompt": trace.prompt.model_copy(update={"tools": None})}),
            leaks=tuple(leak for reply in trace.replies for leak in leaks(reply, trace.prompt, self._watched)),
            right=right,
            right_arguments=right_calls(calls, probe.reply.calls),
            degenerate=any(degenerate(reply, cut_off=cut_off) for reply in trace.replies),
            unclear=group != "retained" and any(resembles(each, name) for each in invented for name in self._watched),
        )
