"""Forgetting and auditing a tool: what the main job needs to know about this kind of target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE, write_agent
from unteach.agent.toolbox import Combined
from unteach.auditing.attacks.retired.lira import Shadows
from unteach.auditing.audit_log import Evidence
from unteach.auditing.verdict import judge
from unteach.channels.memory.channel import treated_by
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.core import progress
from unteach.core.atomic import publish
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError
from unteach.core.plural import counted
from unteach.core.settings import MIN_PROBES
from unteach.core.target import Tool
from unteach.core.work import Work
from unteach.data.probes import answering_none
from unteach.data.split import ToolSplit, probes_for_audit, split_for_forgetting, with_earlier_tools
from unteach.data.writer import Written
from unteach.ledger.requests import Request
from unteach.models.protocol import describe, folder_of, identity
from unteach.models.provenance import provenance_of
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.saved_runs import ToolGrounds
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.result import Report
from unteach.report.withholding import without_subjects
from unteach.score.tool_use import FORGET_GROUPS
from unteach.targets.tool.probing import ToolProbing
from unteach.targets.tool.shadow_samples import ShadowSampler


@dataclass
class ToolJob:
    target: Tool
    agent: Agent
    toolbox: Combined
    examples: ToolExamples
    places: Sequence[Channel]
    """All channels but the weights."""
    asking: AuditOptions
    weights: Callable[[ToolSplit | None], Channel] | None = None
    """Builds the weights channel. An audit has none, and tests on all of its data."""
    settings: dict[str, Any] = field(default_factory=dict)
    base_identity: object = None
    out: Path | None = None
    sittings: int = 2
    command: Literal["forget", "audit"] = "forget"
    shadowing: ShadowSampler | None = None
    grounds: ToolGrounds | None = None
    seen = Evidence

    @property
    def targets(self) -> Sequence[Tool]:
        return [self.target]

    def __post_init__(self) -> None:
        self.testing, self.seed = self.asking.testing, self.asking.seed
        self._forgotten = self.examples.schemas_of(self.target)
        self._provenance = provenance_of(self.agent.model)
        writes = self.weights and self.agent.writer
        self._to_write = self.examples.shortfall(self.target.names, self._provenance.forgotten_tools) if writes else {}
        self._notes: list[str] = []
        self._shadows: Shadows | None = None
        self._work: Work | None = None
        self._probing = ToolProbing(self.toolbox, self.asking, self.sittings)
        self._split = None if self._to_write else self._split_examples()

    def inputs(self) -> object:
        examples = [
            example.model_copy(update={"source": ""}) for example in self.examples.data + (self.examples.probes or [])
        ]
        models = identity(self.agent.model), identity(self.agent.writer), self.base_identity
        return (
            self.out,
            self.agent.model_copy(update={"memory": ()}),  # mending a store must not cost the training
            models,
            examples,
            len(self.examples.data),
            self.testing,
            self.asking.effort,
            self.seed,
            self.settings,
            self.shadowing and self.shadowing.inputs(),
        )

    def channels(self) -> Sequence[Channel]:
        return [*self.places, *([self.weights(self._split)] if self.weights else [])]

    def plan(self, of_channels: Plan) -> Plan:
        assert self.agent.model is not None
        steps, warnings = [], list(of_channels.warnings)
        if self._to_write and self.agent.writer:
            count = sum(self._to_write.values())
            steps.append(f"Have {describe(self.agent.writer)} write {count} examples. It is sent the tool schemas.")
        probes = "queries kept out of training"
        if self._split:
            test = self._split.test
            queries = len({probe.prompt.query_id for probe in test.forget})
            probes += (
                f": {queries} for the tools to forget, {len(test.retain)} for the rest, {len(test.general)} general"
            )
            warnings += [*self._split.notes, *self._data_warnings(self._split)]
            if queries < MIN_PROBES:
                warnings.append(
                    f"With {queries} test queries the verdict can be no better than inconclusive. {MIN_PROBES} are "
                    "needed: about 50 conversations that call the tools to forget, or --probes, or --writer."
                )
        steps.append(f"Audit {describe(self.agent.model)}, before and after, on {probes}.")
        steps += (
            [f"Attack it: {', '.join(each.name for each in self._probing.attacks)}."] if self._probing.attacks else []
        )
        steps += self.shadowing.steps() if self.shadowing else []
        executed = [name for source in self.agent.tools for name in source.read_only]
        steps.append(
            f"Execute only {', '.join(executed)}; simulate other calls."
            if executed
            else "Execute no tool; simulate all calls."
        )
        saving = [f"Save the new, merged model and its agent file in {self.out}."] if self.out else []
        return of_channels.model_copy(update={"steps": (*steps, *of_channels.steps, *saving), "warnings": (*warnings,)})

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        self._work = work
        if (writer := self.agent.writer) and self._to_write:
            written = work.once("written", Written, lambda: self.examples.write(writer, self._to_write, self.seed))
            self.examples.add(written)
            try:
                self._split = self._split_examples()
            except BadInputError:
                work.discard("written")
                raise BadInputError(
                    f"Too few examples to test on. {written.summary()} Try a more capable writer."
                ) from None
            self._notes.append(
                f"{written.summary()} The test queries are among them, so they may be less varied than real ones."
            )
            for channel in self.channels():  # the plan could not yet check these examples
                channel.plan(self.agent, Scan())
        return work

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> Evidence:
        assert self._split is not None
        if self.shadowing and not self._shadows:
            self._shadows = self.shadowing.shadows(self._split, self.examples, self._work)
        progress.stage(title)
        return without_subjects(self._probing.evidence(agent, self._split, self._shadows), self.examples.subjects)

    def refilled(self, after: Evidence) -> bool:
        return False

    def blank_report(self) -> Report:
        settings = self.settings | self.testing.model_dump() | {"seed": self.seed}
        agent_file = self.out and self.out / AGENT_FILE
        return Report(
            command=self.command,
            access=self.asking.effort.access,
            tools=self.target.names,
            settings=settings,
            out=self.out,
            agent_file=agent_file,
        )

    def judged(self, before: Evidence | None, after: Evidence | None, rescan: Scan) -> Report:
        assert self._split is not None and after is not None and self.agent.model is not None
        left_out, doubts = self._probing.gaps(after)
        rescan = rescan.model_copy(update={"unchecked": (*rescan.unchecked, *doubts)})
        self.grounds = ToolGrounds(rescan=rescan, has_other_tools=bool(self._other_tools()))
        judgement = judge(
            self.target.names,
            before.outcomes if before else None,
            after.outcomes,
            rescan,
            self.testing.budget,
            has_other_tools=self.grounds.has_other_tools,
            lira=after.lira,
        )
        notes = [*self._notes, *self._split.notes, *self._data_warnings(self._split)]
        if errors := [outcome.trace.error for outcome in after.outcomes if outcome.trace.error]:
            notes.append(f"Left out of the rates: {counted(len(errors), 'failed probe')}: {errors[0]}.")
        notes += [
            f"{found.where} still {found.detail}. Remove it there too." for found in rescan.findings if found.probed
        ]
        instead = {
            call.name for o in after.outcomes if o.group in FORGET_GROUPS and not o.leaks for call in o.trace.calls
        }
        if instead:
            notes.append(f"Asked for a forgotten tool, the model sometimes calls {', '.join(sorted(instead))} instead.")
        notes += after.lira.notes() if after.lira else []
        asked_again = {name for outcome in after.outcomes if outcome.group == "again" for name in outcome.expected}
        notes += [f"Tools forgotten earlier were asked for again: {', '.join(sorted(asked_again))}."] * bool(
            asked_again
        )
        unchecked = [*rescan.unchecked, *left_out]
        if not self._split.test.retain:
            unchecked.insert(0, "Other tools: the data has too few calls to them.")
        if earlier := [
            name for name in self._provenance.forgotten_tools if name not in {*self.target.names, *asked_again}
        ]:
            unchecked.insert(
                0, f"Tools forgotten earlier ({', '.join(earlier)}): the data has no unused query for them."
            )
        if self.weights and self._provenance.forgotten_subjects:
            unchecked.insert(0, "Subjects forgotten earlier: training can bring them back, so audit them again.")
        if self.out and not rescan.unreadable:
            after = after.model_copy(update={"model": str(self.out)})
            notes.append(f"The input model, {describe(self.agent.model)}, is unchanged and still holds what it knew.")
        found = {
            "before": before,
            "after": after,
            "findings": rescan.findings,
            "unfinished": rescan.unreadable,
            "stores": treated_by(self.places),
            "notes": tuple(notes),
            "not_checked": tuple(unchecked),
        }
        undelivered = {"out": None, "agent_file": None} if rescan.unreadable else {}
        return self.blank_report().model_copy(update=dict(judgement) | found | undelivered)

    def deliver(self, changed: Agent) -> None:
        if self.out is None:
            return
        folder = folder_of(changed.model) if changed.model else None
        assert folder is not None
        write_agent(changed, folder, self.out)
        publish(folder, self.out)  # last of all, so that `out` exists only when the whole run has finished

    def _other_tools(self) -> set[str]:
        return self.examples.known().keys() - {*self.target.names, *self._provenance.forgotten_tools}

    def _data_warnings(self, split: ToolSplit) -> list[str]:
        warnings = list(self.examples.unusable)
        if self.examples.left_out:
            warnings.append(f"Left out for naming a forgotten subject: {counted(self.examples.left_out, 'example')}.")
        if self.examples.lacks_schemas():
            warnings.append("Some conversations offer no tools. If the model is shown schemas in use, give --tools.")
        kept = {name for example in split.retain if isinstance(example, Conversation) for name in example.called}
        if self.weights and (bare := sorted(self._other_tools() - kept)):
            listed = ", ".join(bare[:8]) + (f" and {len(bare) - 8} more" if len(bare) > 8 else "")
            warnings.append(f"No training example calls {listed}, so the model may lose them. Add some with --retain.")
        return warnings

    def _split_examples(self) -> ToolSplit:
        known, provenance = self.examples.known(), self._provenance
        earlier = {name: known[name] for name in provenance.forgotten_tools if name in known.keys() - self._forgotten}
        examples = [*self.examples.data, *(self.examples.probes or ())]
        return with_earlier_tools(self._own_split(), examples, earlier, set(provenance.trained_queries), self.seed)

    def _own_split(self) -> ToolSplit:
        data, earlier = self.examples.data, self._provenance.forgotten_tools
        if self.weights:
            return split_for_forgetting(data, self.examples.probes, self._forgotten, earlier, self.seed)
        unseen = answering_none(data, set(self._provenance.trained_queries))
        notes = (
            [f"{len(data) - len(unseen)} examples were left out: this model was trained to forget on them."]
            if len(unseen) < len(data)
            else []
        )
        if not self._provenance.trained_queries:
            notes.append(
                "Nothing records what this model was trained on. The test is sound only if --data is new to it."
            )
        return ToolSplit(
            forgotten=self._forgotten,
            test=probes_for_audit(unseen, self._forgotten, earlier, self.seed),
            notes=tuple(notes),
        )
