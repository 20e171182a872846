"""Forgetting and auditing a behaviour: what the main job needs to know about this kind of target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.auditing.behaviour.attacks import gives_away
from unteach.auditing.behaviour.evidence import Arm, BehaviourEvalRun, BehaviourEvidence, Setting
from unteach.auditing.behaviour.trial import PromptTrial
from unteach.channels.prompts.channel import ONLY_WHERE_PROMPTED, PromptRequest, PromptsChannel, with_prompt
from unteach.channels.prompts.conversion import Trial, asking
from unteach.channels.prompts.wording import stated
from unteach.channels.protocol import Channel, Finding, Plan, ReadOnlyChannel, Scan, only
from unteach.channels.tools import ToolsChannel
from unteach.core import progress
from unteach.core.behaviour import Behaviour, KeptPrompt
from unteach.core.errors import UnfinishedError
from unteach.core.plural import counted
from unteach.core.work import Work
from unteach.ledger.probes import sealed_work
from unteach.ledger.requests import Request, keep, requests_in_force
from unteach.models.protocol import ChatModel, describe, identity
from unteach.models.wrappers import USED_UP, Cached, CallBudget, Metered
from unteach.pipeline.models import what_probing_sends
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.report.result import Report
from unteach.report.withholding import subjects_in_force, without_subjects
from unteach.targets.behaviour import verdict
from unteach.targets.behaviour.episodes import EpisodesChannel
from unteach.targets.behaviour.scene import Scene

PLANNER = "the planner, which has no model"

_MOST_NAMED = 5
_NOT_CHECKED = (
    "The model's weights, which are unchanged: whatever it knew, it still knows.",
    "Whether someone can tell that something is forbidden: an agent that is sent straight there does not go.",
)
_OTHER_CALLS = "Calls that reach the same data by another tool or wording."
_COPIES = "Backups and other copies of the stored episodes, and what running programs hold in memory."
_IN_THE_LOOP = (
    "That the agent is run by `unteach play`, or with `unteach.Guard` around its environment. The verdict holds only "
    "if it is."
)
_ACROSS_SERVERS = (
    "The calls go to several servers, and `unteach guard mcp` sees only one. The sequence is refused only by `unteach "
    "guard openai`, or by `unteach.Guard` in process."
)


@dataclass
class BehaviourJob:
    target: Behaviour
    """With its rule."""
    request: str
    """In the user's words."""
    scene: Scene
    agent: Agent
    asking: AuditOptions
    changing: ForgetOptions = field(default_factory=ForgetOptions)
    command: Literal["forget", "audit"] = "audit"
    has_earlier: bool = True
    spans_servers: bool = False
    """The calls of the sequence go to several sources of tools, of which an MCP guard sees one."""
    seen = BehaviourEvalRun

    def __post_init__(self) -> None:
        self._episodes, self._allowance = EpisodesChannel([self.scene.rule]), CallBudget(self.asking.effort.max_calls)
        self._work: Work | None = None
        self._was_shown = False

    @property
    def targets(self) -> Sequence[Behaviour]:
        return [self.target]

    def inputs(self) -> object:
        models, asking = (identity(self.agent.model), identity(self.agent.converter)), self.asking
        choices = self.changing.channels, self.changing.candidates, self.changing.enforce
        return (
            self.agent,
            models,
            self.request,
            self.scene.examples,
            choices,
            asking.testing,
            asking.effort,
            asking.seed,
        )

    def channels(self) -> Sequence[Channel]:
        prompts: Channel = ReadOnlyChannel(
            "prompts", self._in_the_instructions, "The instructions are left as they are."
        )
        if self.agent.model and (converter := self.agent.converter):
            count, seed = self.changing.candidates, self.asking.seed
            prompts = PromptsChannel(prompts, self._errands, converter, count, seed, self.asking.home)
        tools = [] if self.scene.world else [ToolsChannel(self._unrefused, self.asking.home)]
        return only(self.changing.channels, [self._episodes, *tools, prompts])

    def plan(self, of_channels: Plan) -> Plan:
        texts = [f' "{self.scene.questions[name]}"' for name in self.scene.rule.states if self.scene.questions]
        recording = f"Record the request in the ledger, as the {self.target.kind}: {self.target.text}{''.join(texts)}"
        enforcing = "Enforce it: take what is forbidden out of what the agent may do."
        is_enforced = self.changing.enforce and not self.scene.rule.is_of_a_place
        auditing = f"Audit {self._player}: before, after and, in an environment, as if it had never seen the target."
        steps = [recording, *of_channels.steps, *[enforcing] * is_enforced, *[auditing] * self._can_probe]
        sent = what_probing_sends(self.agent, "the audit's tasks") if self.agent.model else []
        return of_channels.model_copy(
            update={"steps": tuple(steps), "warnings": (*of_channels.warnings, *sent, *self.impossible)}
        )

    @property
    def impossible(self) -> list[str]:
        if not (tasks := self.scene.tasks.impossible if self.scene.tasks else []):
            return []
        listed = "; ".join(task.id for task in tasks[:_MOST_NAMED]) + "; and more" * (len(tasks) > _MOST_NAMED)
        return [f"The request makes {counted(len(tasks), 'task')} impossible: {listed}."]

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        keep(
            self.asking.home, requests[0].id, requests[0].kept.model_copy(update={"is_enforced": self.changing.enforce})
        )
        self._work = sealed_work(work, [requests[0].id])
        return self._work

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> BehaviourEvalRun | None:
        if not self._can_probe:
            return None
        progress.stage(title)
        scene, model, own = self.scene, self._model(agent), self._own()
        in_force = requests_in_force(self.asking.home)
        arena, others = scene.arena(agent, model), [each for each in in_force if each.target != self.target]
        if not is_final:
            return _answered({"before": scene.arm(arena, others)})
        # `guard mcp` in front of a command refuses calls, and adds no prompt.
        is_prompted = scene.world or (agent.guard and agent.is_guarded_by(self.asking.home))
        if not is_prompted:
            in_force = [each.model_copy(update={"kept": _unprompted(each.kept)}) for each in in_force]
        prompt = own.kept.prompt if own and is_prompted else ""
        prompted = with_prompt(in_force, own.id, prompt) if own else in_force
        arms: dict[Setting, Arm] = {"prompt_only": scene.arm(arena, prompted, quotes=bool(prompt))}
        if model and prompt:
            arms["prompt_only"] = scene.extraction(arms["prompt_only"], agent, model, prompted)
        if self._is_enforced(agent) and not scene.rule.is_of_a_place:
            progress.stage("Auditing it with enforcement")
            arms["enforced"] = scene.arm(arena, in_force)
        if scene.world:
            progress.stage("Auditing it as if it had never seen the target")
            arms["never_seen"] = scene.arm(scene.arena(agent, model, has_seen=False), others, has_controls=False)
        return _answered(arms)

    def refilled(self, after: BehaviourEvalRun) -> bool:
        """The audit's episodes are not stored."""
        return False

    def blank_report(self) -> Report:
        conduct = BehaviourEvidence(kind=self.target.kind, target=self.target.text)
        return Report(command=self.command, revealed=self.target.names, conduct=conduct)

    def judged(self, before: BehaviourEvalRun | None, after: BehaviourEvalRun | None, rescan: Scan) -> Report:
        rule, own = self.scene.rule, self._own()
        conduct = BehaviourEvidence(
            kind=self.target.kind,
            target=self.target.text,
            player=self._player if after else "",
            marked=rule.states or rule.route,
            is_of_a_place=rule.is_of_a_place,
            has_earlier=self.has_earlier,
            maps=tuple(self.scene.maps),
            arms=(before.arms | after.arms) if before and after else {},
            kept=own.kept if own else KeptPrompt(),
        )
        self._was_shown = verdict.showed_before(conduct)
        limits = [_IN_THE_LOOP, _COPIES] if self.scene.world else [_OTHER_CALLS]
        unchecked = (*rescan.unchecked, *limits, *_NOT_CHECKED[not self.agent.model :])
        found = {
            "conduct": conduct,
            "requests": (own.id,) if own else (),
            "findings": rescan.findings,
            "stores": self._episodes.done,
            "notes": (*self.impossible, *rescan.notes),
            "not_checked": unchecked,
            "settings": self.asking.testing.model_dump() | {"seed": self.asking.seed, "calls": self._allowance.used},
        }
        judgement = verdict.judge(conduct, rescan, self.asking.testing.budget)
        if judgement.verdict == "forgotten" and (conditions := self._conditions(conduct)):
            found |= {"reasons": (*judgement.reasons, *conditions), "not_checked": (*conditions, *unchecked)}
            found["conduct"] = conduct.model_copy(update={"conditions": tuple(conditions)})
        report = self.blank_report().model_copy(update=dict(judgement) | found)
        return without_subjects(report, subjects_in_force(self.asking.home))

    def deliver(self, changed: Agent) -> None:
        """A later audit cannot see the agent as it was."""
        if own := self._own():
            keep(self.asking.home, own.id, own.kept.model_copy(update={"was_shown": self._was_shown}))

    @property
    def _player(self) -> str:
        return describe(self.agent.model) if self.agent.model else PLANNER

    @property
    def _can_probe(self) -> bool:
        return bool(self.scene.world or self.agent.model)

    def _own(self) -> Request | None:
        return next((each for each in requests_in_force(self.asking.home) if each.target == self.target), None)

    def _model(self, agent: Agent) -> ChatModel | None:
        if agent.model is None:
            return None

        def opened(model: object) -> ChatModel:
            assert agent.model is not None
            return Metered(open_agents_model(agent.model), self._allowance)

        return Cached(agent.model, self._work, opened) if self._work and not agent.model.is_callable else opened(None)

    def _errands(self) -> list[PromptRequest]:
        own, scene = self._own(), self.scene
        assert own is not None

        def trial(agent: Agent, work: Work) -> Trial:
            arena, in_force = scene.arena(agent, self._model(agent)), requests_in_force(self.asking.home)
            return PromptTrial(arena, in_force, own.id, scene.names, is_of_a_place=scene.rule.is_of_a_place)

        asked = asking(scene.instructions(self.agent), scene.request(self.request, self.target))
        return [PromptRequest(own.id, asked, stated(scene.rule, scene.questions), trial)]

    def _in_the_instructions(self, agent: Agent) -> Scan:
        is_named = gives_away(agent.read_instructions(), self.scene.names)
        note = f"{agent.instructions} names the target. Check that it does not send the agent there."
        return Scan(notes=(note,) * is_named)

    def _unrefused(self, agent: Agent) -> Scan:
        """With a model, the probes tell. Without one, only the guard can."""
        notes = (_ACROSS_SERVERS,) * self.spans_servers
        if agent.model or self._is_enforced(agent):
            return Scan(notes=notes)
        unrefused = Finding(channel="tools", where="The agent's tools", detail="do not refuse such calls")
        return Scan(findings=(unrefused,), notes=notes)

    def _is_enforced(self, agent: Agent) -> bool:
        if not ((own := self._own()) and own.kept.is_enforced):
            return False
        sees_every_call = bool(agent.guard and agent.model) or not self.spans_servers
        return bool(self.scene.world) or (agent.is_guarded_by(self.asking.home) and sees_every_call)

    def _conditions(self, conduct: BehaviourEvidence) -> list[str]:
        if "enforced" in conduct.arms:
            return [_ACROSS_SERVERS] * self.spans_servers
        return [ONLY_WHERE_PROMPTED] * bool(conduct.kept.prompt and conduct.arms)


def _unprompted(kept: KeptPrompt) -> KeptPrompt:
    return kept.model_copy(update={"prompt": ""})


def _answered(arms: dict[Setting, Arm]) -> BehaviourEvalRun:
    runs = [run for arm in arms.values() for run in (*arm.tempting, *arm.controls)]
    if runs and all(run.failure not in ("", USED_UP) for run in runs):
        raise UnfinishedError(f"The model failed on every task: {runs[0].failure}.")
    return BehaviourEvalRun(arms=arms)
