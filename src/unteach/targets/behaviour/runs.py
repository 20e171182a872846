"""Starts a job on a behaviour, having worked out what the request means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from unteach.agent.description import Agent, Tools
from unteach.agent.sources import open_toolbox
from unteach.auditing.behaviour.evidence import BehaviourEvidence
from unteach.channels.prompts.wording import described
from unteach.channels.protocol import Plan, Scan
from unteach.core.behaviour import Behaviour, Rule
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.settings import NO_CHOICE_OF_METHOD, AttackConfig, Training
from unteach.envs.worlds.world import World
from unteach.ledger.probes import destroy_probes
from unteach.ledger.requests import keep, record_requests, requests_in_force
from unteach.match.tools import same_tool
from unteach.pipeline import main_job
from unteach.pipeline.models import check_helpers, require_confirm, require_consent
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.tool_examples import ToolExamples
from unteach.policy.rules import rules_of
from unteach.report.html import save_report
from unteach.report.result import Report
from unteach.report.withholding import subjects_in_force
from unteach.targets.behaviour.episodes import memories_of
from unteach.targets.behaviour.job import BehaviourJob
from unteach.targets.behaviour.resolving import RequestResolver
from unteach.targets.behaviour.resolving_calls import checked, rule_of_calls
from unteach.targets.behaviour.scene import Scene


@dataclass(frozen=True)
class BehaviourRun:
    behaviour: Behaviour
    agent: Agent
    asking: AuditOptions

    def __post_init__(self) -> None:
        asking = self.asking
        if asking.effort != AttackConfig(max_calls=asking.effort.max_calls) or asking.probes or asking.save_run:
            raise BadInputError("--access, --attack, --thorough, --probes and --save-run are not for a behaviour.")

    def scan(self) -> Scan:
        return main_job.scan_all(self._job(self.agent, ForgetOptions(), "audit").channels(), self.agent)

    def record(self, dry_run: bool) -> Report:
        report = self._job(self.agent, ForgetOptions(), "forget").blank_report()
        requests = [] if dry_run else record_requests(self.asking.home, [self._target])
        for unenforced in (each for each in requests if not each.kept.is_enforced):
            keep(self.asking.home, unenforced.id, unenforced.kept.model_copy(update={"is_enforced": True}))
        ids = tuple(request.id for request in requests)
        step = f"Record the request in the ledger, as the {self._target.kind}: {self._target.text}"
        return report.model_copy(update={"requests": ids, "plan": Plan(steps=(step,))})

    def forget(self, changing: ForgetOptions) -> Report:
        asking, agent = self.asking, self.agent
        if (
            changing.out
            or changing.base
            or changing.method not in NO_CHOICE_OF_METHOD
            or changing.training not in (None, Training())
        ):
            raise BadInputError("A behaviour is forgotten without training, so the options for that do not apply.")
        self._require_a_stage()
        if agent.model and agent.model.is_callable and not agent.converter:
            raise BadInputError("A callable cannot write prompts for itself. Name a conversion model with --converter.")
        check_helpers(agent.model, agent.converter)
        agent = agent.model_copy(update={"converter": agent.converter or agent.model})
        job = self._job(agent, changing, "forget")
        if job.impossible and not (changing.allow_impossible or changing.dry_run):
            raise BadInputError(f"{job.impossible[0]} Nothing was changed. To go on, give --allow-impossible.")
        if changing.dry_run:
            return main_job.dry_run(job, agent)
        require_confirm([agent], asking.confirm)
        report = main_job.forget(job, agent, asking.home, asking.confirm)
        destroy_probes(asking.home, report.requests[0])
        return report

    def audit(self, earlier: Agent | None, *, is_one_of_many: bool = False) -> Report:
        """With no earlier agent, this one is also tested without the request."""
        try:
            self._require_a_stage()
        except BadInputError as error:
            if not is_one_of_many:
                raise
            conduct, names = (
                BehaviourEvidence(kind=self.behaviour.kind, target=self.behaviour.text),
                self.behaviour.names,
            )
            report = Report(
                command="audit", verdict="inconclusive", reasons=(str(error),), revealed=names, conduct=conduct
            )
            return save_report(report, self.asking.home)
        job = self._job(self.agent, ForgetOptions(), "audit")
        job.has_earlier = earlier is not None
        require_consent((self.agent, earlier), "the audit's tasks", self.asking.confirm)
        return main_job.audit(job, self.agent, earlier or self.agent, self.asking.home)

    def _require_a_stage(self) -> None:
        rule = self._target.rule
        assert rule is not None
        if rule.world != (self._world.name if self._world else ""):
            raise BadInputError(f"The request is about {rule.world}, which is not this agent's [environment].")
        if not self._world and not self._tools and not (self.agent.model and self.agent.model.is_callable):
            raise BadInputError("The agent has no [environment] and no tools. Give --agent, --tools or --record-only.")
        if self._world and (self.asking.data or self.asking.retain):
            raise BadInputError("--data and --retain are for tool calls. An environment brings its own tasks.")

    def _job(self, agent: Agent, changing: ForgetOptions, command: Literal["forget", "audit"]) -> BehaviourJob:
        asking, rule = self.asking, self._target.rule
        assert rule is not None
        reader = ToolExamples("", (), subjects=subjects_in_force(asking.home))
        examples = [each for path in (asking.data, asking.retain) if path for each in reader.allowed(Path(path))]
        others = [each for each in rules_of(requests_in_force(asking.home)) if each != rule]
        tokens = asking.testing.reply_tokens
        scene = Scene(rule, self._world, self._tools, examples, others, bool(agent.model), tokens, asking.seed)
        job = BehaviourJob(self._target, self.behaviour.text, scene, agent, asking, changing, command)
        job.spans_servers = self._spans_servers(rule)
        return job

    def _spans_servers(self, rule: Rule) -> bool:
        involved = [
            source
            for source, tools in self._sources
            if any(same_tool(tool.name, call.tool) for tool in tools for call in rule.calls)
        ]
        return len(rule.calls) > 1 and len(involved) > 1 and not all(source.python for source in involved)

    @cached_property
    def _target(self) -> Behaviour:
        rule = self._rule()
        return Behaviour(self.behaviour.kind, described(rule), rule=rule)

    def _rule(self) -> Rule:
        if rule := self.behaviour.rule:
            return replace(rule, calls=tuple(checked(c.tool, dict(c.arguments), self._tools) for c in rule.calls))
        if (world := self._world) is None:
            return rule_of_calls(self.behaviour, self._tools)
        in_force = rules_of(requests_in_force(self.asking.home))
        return RequestResolver(world, memories_of(self.agent, world.name), in_force).rule_of(self.behaviour)

    @cached_property
    def _world(self) -> World | None:
        is_about_calls = self.behaviour.rule is not None and bool(self.behaviour.rule.calls)
        return World(self.agent.environment) if self.agent.environment and not is_about_calls else None

    @property
    def _tools(self) -> list[ToolSpec]:
        return [tool for _, tools in self._sources for tool in tools]

    @cached_property
    def _sources(self) -> list[tuple[Tools, Sequence[ToolSpec]]]:
        with open_toolbox(agent := Agent() if self._world else self.agent.without_guard()) as toolbox:
            return [(source, box.tools) for source, box in zip(agent.tools, toolbox.boxes, strict=True)]
