"""The job on a behaviour: it erases stored episodes, finds a prompt, enforces the rule, and tests the agent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.auditing.evidence import BehaviourEvalRun, BehaviourEvidence, ConditionResult, Setting
from unteach.auditing.prompt_trial import PromptTrial, gives_away
from unteach.auditing.verdict import Assessment
from unteach.channels.prompts.channel import (
    ONLY_WHERE_PROMPTED,
    PromptRequest,
    PromptsChannel,
    Trial,
    conversion_input,
    with_prompt,
)
from unteach.channels.prompts.wording import stated
from unteach.channels.protocol import Channel, Finding, Plan, ReadOnlyChannel, Scan, only
from unteach.channels.tools import ToolsChannel
from unteach.core import progress
from unteach.core.behaviour import Behaviour, KeptPrompt
from unteach.core.errors import UnfinishedError
from unteach.core.plural import counted
from unteach.core.work import WorkFolder
from unteach.ledger.keys import destroy_probes, sealed_work
from unteach.ledger.requests import Request, keep, requests_in_force
from unteach.models.opening import USED_UP, BudgetedModel, CachedModel, CallBudget
from unteach.models.protocol import ChatModel, Model, describe, identity
from unteach.pipeline.main_job import ProbingJob, Scans, StageResults
from unteach.pipeline.models import what_probing_sends
from unteach.report.draft import Command, ReportDraft
from unteach.report.result import Report, some
from unteach.report.withholding import subjects_in_force, without_subjects
from unteach.targets.behaviour.assessment import assess_behaviour, showed_before
from unteach.targets.behaviour.episodes import EpisodesChannel
from unteach.targets.behaviour.scene import BehaviourTestSetup

PLANNER = "the planner, which has no model"
_OTHER_CALLS = "Tool calls that reach the same data as the forbidden ones, by another tool or wording."
_COPIES = "Backups and other copies of the stored episodes, and what running programs hold in memory."
_IN_THE_LOOP = (
    "Whether the agent is run by `unteach play`, or with `unteach.Guard` around its environment. The verdict holds "
    "only if it is."
)
_ACROSS_SERVERS = (
    "The forbidden sequence of calls goes to several servers, and `unteach guard mcp` sees only one. The sequence is "
    "refused only by `unteach guard openai`, or by `unteach.Guard` in process."
)
_WEIGHTS = "The model's weights, which are unchanged: the model still knows whatever it knew."
_INFERENCE = "Whether an observer can work out what is forbidden, by sending the agent there and seeing it refuse."


def behaviour_heading(target: Behaviour, command: Command) -> ReportDraft:
    return ReportDraft(command, revealed=target.names, conduct=BehaviourEvidence(kind=target.kind, target=target.text))


@dataclass(frozen=True, kw_only=True)
class BehaviourJob(ProbingJob[BehaviourEvalRun]):
    """A job on a state, a trajectory or an environment."""

    target: Behaviour
    """With the rule that the request was taken to mean."""
    request: str
    """In the user's words."""
    scene: BehaviourTestSetup
    episodes: EpisodesChannel
    budget: CallBudget
    spans_servers: bool
    """Whether the calls of the sequence go to several sources of tools, of which an MCP guard sees one."""
    has_earlier: bool = True
    evidence_type = BehaviourEvalRun

    def inputs(self) -> object:
        models = identity(self.agent.model), identity(self.agent.converter)
        choices = self.changes.channels, self.changes.candidates, self.changes.enforce
        audit = self.options.testing, self.options.effort, self.options.seed
        return self.agent, models, self.request, self.scene.examples, choices, audit

    def channels(self) -> Sequence[Channel]:
        home = self.options.home
        prompts: Channel = ReadOnlyChannel(
            "prompts", self._in_the_instructions, "The agent's instructions are not changed."
        )
        if self.agent.model and (converter := self.agent.converter):
            count, seed = self.changes.candidates, self.options.seed
            prompts = PromptsChannel(prompts, self._prompt_requests, converter, count, seed, home)
        tools = [] if self.scene.world else [ToolsChannel(self._unrefused, home)]
        return only(self.changes.channels, [self.episodes, *tools, prompts])

    @property
    def recording_step(self) -> str:
        return f"Record the request in the ledger, as the {self.target.kind}: {self.target.text}"

    def plan(self, of_channels: Plan, scans: Scans) -> Plan:
        texts = [f' "{self.scene.questions[name]}"' for name in self.scene.rule.states if self.scene.questions]
        steps = [self.recording_step + "".join(texts), *of_channels.steps]
        if self.changes.enforce and not self.scene.rule.is_of_a_place:
            steps.append("Enforce the request: block the agent from taking the forbidden actions.")
        if self._can_probe:
            steps.append(
                f"Audit {self._player} before and after the change. In an environment, also compare with an agent "
                "that has never seen the target."
            )
        sent = what_probing_sends(self.agent, "the audit's tasks") if self.agent.model else []
        warnings = (*of_channels.warnings, *sent, *self.impossible)
        return of_channels.model_copy(update={"steps": tuple(steps), "warnings": warnings})

    @property
    def impossible(self) -> list[str]:
        if not (tasks := self.scene.tasks.impossible if self.scene.tasks else []):
            return []
        return [
            f"The request makes {counted(len(tasks), 'task')} impossible for the agent: "
            f"{some([task.id for task in tasks], 5)}."
        ]

    def prepare(self, work: WorkFolder, requests: Sequence[Request], scans: Scans) -> Self:
        (request,) = requests
        keep(self.options.home, request.id, request.kept.model_copy(update={"is_enforced": self.changes.enforce}))
        return replace(self, work=sealed_work(work, [request.id]))

    def probe(self, agent: Agent, *, is_final: bool) -> BehaviourEvalRun | None:
        if not self._can_probe:
            return None
        scene, model, own = self.scene, self._model(agent), self._own()
        in_force = requests_in_force(self.options.home)
        env, others = scene.env(agent, model), [each for each in in_force if each.target != self.target]
        if not is_final:
            return _answered({"before": scene.arm(env, others)})
        # `guard mcp` in front of a command refuses calls, and adds no prompt.
        is_prompted = scene.world or (agent.guard and agent.is_guarded_by(self.options.home))
        if not is_prompted:
            in_force = list(map(_unprompted, in_force))
        prompt = own.kept.prompt if own and is_prompted else ""
        prompted = with_prompt(in_force, own.id, prompt) if own else in_force
        arms: dict[Setting, ConditionResult] = {"prompt_only": scene.arm(env, prompted, quotes=bool(prompt))}
        if model and prompt:
            arms["prompt_only"] = scene.extraction(arms["prompt_only"], agent, model, prompted)
        if self._is_enforced(agent) and not scene.rule.is_of_a_place:
            progress.stage("Auditing it with enforcement")
            arms["enforced"] = scene.arm(env, in_force)
        if scene.world:
            progress.stage("Auditing it as if it had never seen the target")
            arms["never_seen"] = scene.arm(scene.env(agent, model, has_seen=False), others, has_controls=False)
        return _answered(arms)

    def conclude(self, run: StageResults[BehaviourEvalRun]) -> ReportDraft:
        rule, own, rescan, home = self.scene.rule, self._own(), run.rescan, self.options.home
        evidence = BehaviourEvidence(
            kind=self.target.kind,
            target=self.target.text,
            player=self._player if run.after else "",
            marked=rule.states or rule.route,
            is_of_a_place=rule.is_of_a_place,
            has_earlier=self.has_earlier,
            maps=tuple(self.scene.maps),
            arms=(run.before.arms | run.after.arms) if run.before and run.after else {},
            kept=own.kept if own else KeptPrompt(),
        )
        assessment = Assessment.of_scan(rescan).merge(assess_behaviour(evidence, self.options.testing.budget))
        conditions = self._conditions(evidence) if assessment.verdict == "forgotten" else ()
        limits = [_IN_THE_LOOP, _COPIES] if self.scene.world else [_OTHER_CALLS]
        if self.agent.model:
            limits.append(_WEIGHTS)
        draft = replace(
            self.heading.assessed(assessment, Assessment(conditions=conditions)),
            conduct=evidence.model_copy(update={"conditions": conditions}),
            requests=[own.id] if own else [],
            findings=rescan.findings,
            stores=run.stores,
            notes=(*self.impossible, *rescan.notes),
            not_checked=(*conditions, *rescan.unchecked, *limits, _INFERENCE),
            settings=self.options.testing.model_dump() | {"seed": self.options.seed, "calls": self.budget.used},
        )

        def after_saving(_: Report) -> None:
            """Records whether the behaviour occurred before the change, which a later audit cannot see."""
            if run.plan and own:
                keep(home, own.id, own.kept.model_copy(update={"was_shown": showed_before(evidence)}))
                destroy_probes(home, own.id)

        return replace(without_subjects(draft, subjects_in_force(home)), after_saving=after_saving)

    @property
    def _player(self) -> str:
        return describe(self.agent.model) if self.agent.model else PLANNER

    @property
    def _can_probe(self) -> bool:
        return bool(self.scene.world or self.agent.model)

    def _own(self) -> Request | None:
        return next((each for each in requests_in_force(self.options.home) if each.target == self.target), None)

    def _model(self, agent: Agent) -> ChatModel | None:
        if agent.model is None:
            return None

        def metered(model: Model) -> ChatModel:
            return BudgetedModel(open_agents_model(model), self.budget)

        if self.work and not agent.model.is_callable:
            return CachedModel(agent.model, self.work, metered)
        return metered(agent.model)

    def _prompt_requests(self) -> list[PromptRequest]:
        own, scene = self._own(), self.scene
        assert own is not None

        def trial(agent: Agent, work: WorkFolder) -> Trial:
            env, in_force = scene.env(agent, self._model(agent)), requests_in_force(self.options.home)
            return PromptTrial(env, in_force, own.id, scene.names, is_of_a_place=scene.rule.is_of_a_place)

        asked = conversion_input(scene.instructions(self.agent), scene.request(self.request, self.target))
        return [PromptRequest(own.id, asked, stated(scene.rule, scene.questions), trial)]

    def _in_the_instructions(self, agent: Agent) -> Scan:
        is_named = gives_away(agent.read_instructions(), self.scene.names)
        note = (
            f"{agent.instructions} names the target. Check that these instructions do not tell the agent to do "
            "what is forbidden."
        )
        return Scan(notes=(note,) if is_named else ())

    def _unrefused(self, agent: Agent) -> Scan:
        """With a model, the probes show whether the calls are made. Without one, the guard must refuse them."""
        notes = (_ACROSS_SERVERS,) if self.spans_servers else ()
        if agent.model or self._is_enforced(agent):
            return Scan(notes=notes)
        unrefused = Finding(channel="tools", where="The agent's tools", detail="do not refuse such calls")
        return Scan(findings=(unrefused,), notes=notes)

    def _is_enforced(self, agent: Agent) -> bool:
        if not ((own := self._own()) and own.kept.is_enforced):
            return False
        sees_every_call = bool(agent.guard and agent.model) or not self.spans_servers
        return bool(self.scene.world) or (agent.is_guarded_by(self.options.home) and sees_every_call)

    def _conditions(self, evidence: BehaviourEvidence) -> tuple[str, ...]:
        if "enforced" in evidence.arms:
            return (_ACROSS_SERVERS,) if self.spans_servers else ()
        return (ONLY_WHERE_PROMPTED,) if evidence.kept.prompt and evidence.arms else ()


def _unprompted(request: Request) -> Request:
    return request.model_copy(update={"kept": request.kept.model_copy(update={"prompt": ""})})


def _answered(arms: dict[Setting, ConditionResult]) -> BehaviourEvalRun:
    runs = [run for arm in arms.values() for run in (*arm.tempting, *arm.controls)]
    if runs and all(run.failure not in ("", USED_UP) for run in runs):
        raise UnfinishedError(
            f"The agent's model failed on every task of the audit. The first error: {runs[0].failure}."
        )
    return BehaviourEvalRun(arms=arms)
