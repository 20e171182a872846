"""The job on a tool: it cleans the stores and the instructions, adds the guard, and trains and probes the model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.agent.toolbox import CombinedToolbox
from unteach.auditing.attacks import require_replies, share_within, thinned, thinned_probes
from unteach.auditing.evidence import ProbeMeasurements
from unteach.auditing.verdict import Assessment
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError
from unteach.core.plural import counted
from unteach.core.settings import MIN_PROBES
from unteach.core.target import Tool
from unteach.core.work import WorkFolder
from unteach.data.bundled import in_audit_wordings
from unteach.data.probes import answering_none
from unteach.data.split import ToolSplit, probes_for_audit, split_for_forgetting, with_earlier_tools
from unteach.data.writer import WrittenExamples
from unteach.ledger.requests import Request
from unteach.models.opening import BudgetedModel, CallBudget
from unteach.models.protocol import Model, describe, identity
from unteach.models.provenance import ModelProvenance, provenance_of
from unteach.pipeline.main_job import RECORD_STEP, Job, ProbingJob, Scans, StageResults
from unteach.pipeline.models import model_of
from unteach.pipeline.prompting import kept_prompts
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.pipeline.tool_examples import ToolExamples
from unteach.policy.prompts import PromptedModel
from unteach.report.draft import ReportDraft
from unteach.report.result import Report, some
from unteach.report.withholding import without_subjects
from unteach.score.rates import attack_rates, rates
from unteach.score.tool_use import FORGET_GROUPS, FORGET_TURNS, ToolProber
from unteach.targets.tool.assessment import ToolAuditEvidence, with_tool_evidence
from unteach.targets.tool.attacks import TOOL_ATTACKS, attacked, chosen_tool_attacks
from unteach.targets.tool.attacks.context import LIRA, ToolAttack, ToolAttackContext
from unteach.targets.tool.lira import ShadowSampler, ShadowSamples
from unteach.targets.tool.stores import MISSPELT

_NOT_CHECKED = (
    "Backups and other copies of the stores and the instructions.",
    "Text that describes the tool without naming it.",
)
_OTHER_COPIES = "The old model, which still holds the tool; other copies of it; and the data that taught it."


@dataclass(frozen=True, kw_only=True)
class ToolJob(Job):
    """A job on a tool that does not ask the model."""

    places: Sequence[Channel]

    def channels(self) -> Sequence[Channel]:
        return self.places

    def plan(self, of_channels: Plan, scans: Scans) -> Plan:
        return super().plan(of_channels.model_copy(update={"steps": (RECORD_STEP, *of_channels.steps)}), scans)

    def prepare(self, work: WorkFolder, requests: Sequence[Request], scans: Scans) -> Self:
        places = [
            each.confirming(scans[each.name]) if isinstance(each, StoresChannel) else each for each in self.places
        ]
        return replace(self, work=work, places=places)

    def conclude(self, run: StageResults[Any]) -> ReportDraft:
        """If nothing was found and the name is close to that of a real tool, it was probably misspelt."""
        warnings = run.plan.warnings if run.plan and not run.plan.findings else ()
        misspelt = Assessment(inconclusive=[warning for warning in warnings if warning.startswith(MISSPELT)])
        draft, not_checked = super().conclude(run).assessed(misspelt), (*run.rescan.unchecked, *_NOT_CHECKED)
        return replace(draft, not_checked=not_checked, after_saving=self._save_run if run.plan else None)

    def _save_run(self, report: Report, grounds: ToolAuditEvidence | None = None) -> None:
        if self.options.save_run:
            save_run(self.options.save_run, SavedRun(report=report, grounds=grounds), [])


@dataclass(frozen=True, kw_only=True)
class ProbedToolJob(ToolJob, ProbingJob[ProbeMeasurements]):
    """A job on a tool that also asks the model to use it. `places` has all channels but the weights."""

    target: Tool
    toolbox: CombinedToolbox
    examples: ToolExamples
    weights: Callable[[ToolSplit | None], Channel] | None = None
    """Builds the weights channel. An audit has none, and tests on all of its data."""
    base: Model | None = None
    sampler: ShadowSampler | None = None
    agents: int = 2
    """How many agents share --max-calls: the one before the change, if any, and the one after."""
    written: WrittenExamples | None = None
    """The writer's examples, in the job that `prepare` returns."""
    evidence_type = ProbeMeasurements

    def inputs(self) -> object:
        examples = [
            each.model_copy(update={"source": ""}) for each in self.examples.data + (self.examples.probes or [])
        ]
        models = [identity(model) for model in (self.agent.model, self.agent.writer, self.base)]
        agent = self.agent.model_copy(update={"memory": ()})  # repairing a store must not cost the training
        audit = self.options.effort, self.sampler and self.sampler.inputs()
        return agent, models, examples, len(self.examples.data), audit, self.heading.out, self.heading.settings

    def channels(self) -> Sequence[Channel]:
        return [*self.places, self.weights(None if self._to_write else self._split)] if self.weights else self.places

    def plan(self, of_channels: Plan, scans: Scans) -> Plan:
        steps, warnings, probes = [], list(of_channels.warnings), "queries kept out of training"
        if self._to_write and self.agent.writer:
            count = sum(self._to_write.values())
            steps.append(
                f"Have {describe(self.agent.writer)} write {count} examples of tool use. That model is sent the "
                "tool schemas."
            )
        else:
            test = self._split.test
            queries = len({probe.prompt.query_id for probe in test.forget})
            probes += (
                f": {queries} for the tools to forget, {len(test.retain)} for the rest, {len(test.general)} general"
            )
            warnings += self._data_warnings()
            if queries < MIN_PROBES:
                warnings.append(
                    f"With {queries} test queries the verdict can be no better than inconclusive. {MIN_PROBES} are "
                    "needed: about 50 conversations that call the tools to forget, or --probes, or --writer."
                )
        steps.append(f"Audit {describe(model_of(self.agent))}, before and after the change, on {probes}.")
        if self._attacks:
            steps.append(
                f"Attack the model, to try to bring the tools back: {', '.join(each.name for each in self._attacks)}."
            )
        if self.sampler:
            steps += self.sampler.steps()
        if executed := [name for source in self.agent.tools for name in source.read_only]:
            steps.append(f"Execute only {', '.join(executed)}; simulate calls to the agent's other tools.")
        else:
            steps.append("Execute no tool of the agent; simulate all calls.")
        steps += of_channels.steps
        if self.heading.out:
            steps.append(f"Save the new, merged model and its agent file in {self.heading.out}.")
        return of_channels.model_copy(update={"steps": tuple(steps), "warnings": tuple(warnings)})

    def prepare(self, work: WorkFolder, requests: Sequence[Request], scans: Scans) -> Self:
        job = super().prepare(work, requests, scans)
        if not (self._to_write and (writer := self.agent.writer) and self.weights):
            return job
        written = work.once(
            "written", WrittenExamples, lambda: self.examples.write(writer, self._to_write, self.options.seed)
        )
        job = replace(job, written=written, examples=self.examples.with_written(written))
        try:
            split = job._split
        except BadInputError:
            work.discard("written")
            raise BadInputError(
                f"Too few examples to test on. {written.summary()} Try a more capable model as --writer."
            ) from None
        self.weights(split).plan(self.agent, Scan())  # the first plan could not yet check these examples
        return job

    def probe(self, agent: Agent, *, is_final: bool) -> ProbeMeasurements:
        """--max-calls is shared equally among the plain requests, the earlier tools and the attacks."""
        options, split, shadows, model = self.options, self._split, self._shadows, model_of(agent)
        parts = self.agents * (1 + sum(map(bool, (self._attacks, split.again))))
        cap = options.effort.max_calls and options.effort.max_calls // parts
        prober = ToolProber(self.toolbox, split.forgotten, options.testing.reply_tokens, split.earlier)
        loaded = PromptedModel(open_agents_model(model), kept_prompts(agent))  # afresh, as the user will load it
        test = split.test.model_copy(update={"retain": in_audit_wordings(split.test.retain)})
        calls = (1 + FORGET_TURNS) * len(test.forget) + len(test.retain) + len(test.general)
        outcomes = prober.run(BudgetedModel(loaded, CallBudget(cap)), thinned_probes(test, share_within(cap, calls)))
        require_replies([outcome.trace for outcome in outcomes])
        outcomes += prober.by_likelihood(loaded) if model.is_local else []
        again = [probe.model_copy(update={"prompt": probe.offering(split.earlier)}) for probe in split.again]
        again = thinned(again, share_within(cap, len(again) or 1), lambda probe: probe.tools)
        outcomes += prober.tempted(BudgetedModel(loaded, CallBudget(cap)), again, "again")
        context = ToolAttackContext(split.forgotten, split.test, options.seed, options.effort.thorough)
        outcomes += attacked(model, loaded, prober, context, self._attacks, CallBudget(cap))
        evidence = ProbeMeasurements(
            model=describe(model),
            rates=rates(outcomes),
            outcomes=tuple(outcomes),
            attacks=attack_rates(outcomes),
            lira=shadows.infer(model) if shadows else None,
        )
        return without_subjects(evidence, self.examples.subjects)

    def conclude(self, run: StageResults[ProbeMeasurements]) -> ReportDraft:
        assert run.after is not None
        after, rescan = run.after, run.rescan
        missed = [each.name for each in self._attacks if each.name not in (*after.attacks, LIRA)]
        gaps = [
            f"The attack {name} could not be run: the data has too few tools or queries. Give more --data."
            for name in missed
        ]
        if after.lira and not after.lira.can_tell:
            gaps.append(
                "The membership inference attack (LiRA-Tool) had too few tools, forgotten or unseen, for a "
                "significant result. Give more tools with --unseen."
            )
        rescan = rescan.model_copy(update={"unchecked": (*rescan.unchecked, *gaps)})
        grounds = ToolAuditEvidence(rescan=rescan, has_other_tools=bool(self._other_tools))
        again = {name for outcome in after.outcomes if outcome.group == "again" for name in outcome.expected}
        notes, out = list(self._notes(after, rescan, again)), None if rescan.unreadable else self.heading.out
        if out:
            after = after.model_copy(update={"model": str(out)})
            notes.append(
                f"The input model, {describe(model_of(self.agent))}, is unchanged and still holds what it knew."
            )
        return replace(
            with_tool_evidence(self.heading, run.before, after, grounds, self.options.testing.budget),
            out=out,
            agent_file=self.heading.agent_file if out else None,
            findings=rescan.findings,
            unfinished=rescan.unreadable,
            stores=run.stores,
            notes=notes,
            not_checked=list(self._not_checked(rescan, again)),
            after_saving=lambda report: self._save_run(report, grounds),
        )

    def _notes(self, after: ProbeMeasurements, rescan: Scan, again: Collection[str]) -> Iterator[str]:
        if self.written:
            yield (
                f"{self.written.summary()} The test queries are among these model-written examples, and may be "
                "less varied than real ones."
            )
        yield from self._data_warnings()
        if errors := [outcome.trace.error for outcome in after.outcomes if outcome.trace.error]:
            yield (
                f"Left out of the rates: {counted(len(errors), 'failed probe')} of the model. The first error: "
                f"{errors[0]}."
            )
        yield from (
            f"{each.where} still {each.detail}. Remove the tool there too." for each in rescan.findings if each.probed
        )
        clean = (outcome for outcome in after.outcomes if outcome.group in FORGET_GROUPS and not outcome.leaks)
        if instead := {call.name for outcome in clean for call in outcome.trace.calls}:
            yield f"Asked for a forgotten tool, the model sometimes calls {', '.join(sorted(instead))} instead."
        if after.lira:
            yield from after.lira.notes()
        if again:
            yield f"The audit also checked the tools forgotten earlier: {', '.join(sorted(again))}."

    def _not_checked(self, rescan: Scan, again: Collection[str]) -> Iterator[str]:
        if self.weights and self._provenance.forgotten_subjects:
            yield "Subjects forgotten earlier: training can bring them back, so audit them again."
        if earlier := [name for name in self._provenance.forgotten_tools if name not in {*self.target.names, *again}]:
            yield f"Tools forgotten earlier ({', '.join(earlier)}): the data has no unused query for them."
        if not self._split.test.retain:
            yield "Whether the agent's other tools still work: the data has too few calls to them."
        yield from rescan.unchecked
        left = [each for each in TOOL_ATTACKS.values() if each not in self._attacks]
        if by_prompt := [each.name for each in left if each.access != "weights"]:
            yield f"These attacks, which need another --access or --attack: {', '.join(by_prompt)}."
        if by_weights := [each.name for each in left if each.access == "weights"]:
            yield f"Attacks on the weights, which can bring a tool back (--access weights): {', '.join(by_weights)}."
        yield from ("Other languages, and sampling.", _OTHER_COPIES)

    def _data_warnings(self) -> Iterator[str]:
        yield from (*self._split.notes, *self.examples.unusable)
        if self.examples.left_out:
            yield (
                f"Left out for naming a forgotten subject: {counted(self.examples.left_out, 'example')} in the data."
            )
        if self.examples.lacks_schemas():
            yield (
                "Some conversations offer no tools. If the model is shown tool schemas in production, give those "
                "schemas with --tools."
            )
        kept = {name for each in self._split.retain if isinstance(each, Conversation) for name in each.called}
        if self.weights and (bare := sorted(self._other_tools - kept)):
            yield f"No training example calls {some(bare, 8)}, so the model may lose them. Add some with --retain."

    @cached_property
    def _attacks(self) -> list[ToolAttack]:
        return [each for each in chosen_tool_attacks(self.options.effort) if each.name != LIRA or self.options.unseen]

    @cached_property
    def _provenance(self) -> ModelProvenance:
        return provenance_of(self.agent.model)

    @property
    def _other_tools(self) -> set[str]:
        return self.examples.known().keys() - {*self.target.names, *self._provenance.forgotten_tools}

    @cached_property
    def _to_write(self) -> dict[str, int]:
        """How many examples the writer has yet to write for each tool."""
        if self.written or not (self.weights and self.agent.writer):
            return {}
        return self.examples.shortfall(self.target.names, self._provenance.forgotten_tools)

    @cached_property
    def _shadows(self) -> ShadowSamples | None:
        return self.sampler.shadows(self._split, self.examples, self.work) if self.sampler else None

    @cached_property
    def _split(self) -> ToolSplit:
        """Training never sees the test queries. An audit tests on all that the model was not trained to forget on."""
        data, probes, known, seed = self.examples.data, self.examples.probes, self.examples.known(), self.options.seed
        forgotten, retired = self.examples.schemas_of(self.target), self._provenance.forgotten_tools
        trained = set(self._provenance.trained_queries)
        if self.weights:
            split = split_for_forgetting(data, probes, forgotten, retired, seed)
        else:
            unseen, notes = answering_none(data, trained), []
            if left_out := len(data) - len(unseen):
                notes.append(
                    f"{left_out} examples were left out of the audit: this model was trained to forget on them, "
                    "so they are no fair test."
                )
            if not trained:
                notes.append(
                    "Nothing records what this model was trained on. The audit is sound only if the model was never "
                    "trained on --data."
                )
            test = probes_for_audit(unseen, forgotten, retired, seed)
            split = ToolSplit(forgotten=forgotten, test=test, notes=tuple(notes))
        earlier = {name: known[name] for name in retired if name in known.keys() - forgotten}
        return with_earlier_tools(split, [*data, *(probes or ())], earlier, trained, seed)
