"""Starts a job on a tool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Combined, Toolbox
from unteach.auditing.attacks import chosen_tool_attacks
from unteach.auditing.attacks.retired.lira import LIRA
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.protocol import Channel, Scan, only, unasked_model
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_METHOD, Training
from unteach.core.target import Tool
from unteach.data.split import ToolSplit
from unteach.models.protocol import Model, identity
from unteach.pipeline import main_job
from unteach.pipeline.models import check_helpers, model_of, new_folder, require_consent, trainable
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike
from unteach.pipeline.prompting import Prompting
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.result import Report
from unteach.report.withholding import subjects_in_force
from unteach.targets.tool import stores
from unteach.targets.tool.job import ToolJob
from unteach.targets.tool.shadow_samples import ShadowSampler
from unteach.targets.tool.unprobed_job import UnprobedToolJob


@dataclass(frozen=True)
class ToolRun:
    target: Tool
    agent: Agent
    asking: AuditOptions

    def __post_init__(self) -> None:
        effort, attacks = self.asking.effort, [each.name for each in chosen_tool_attacks(self.asking.effort)]
        if attacks and not (self.asking.data or self.agent.writer):
            raise BadInputError("Attacks on a tool need conversations that call it, with --data.")
        if effort.access == "weights" and not (self.agent.model and self.agent.model.is_local):
            raise BadInputError("--access weights needs a local model.")
        if self.asking.unseen and LIRA not in attacks:
            raise BadInputError(f"--unseen is for the attack {LIRA}, which needs --access weights.")
        if effort.attacks and LIRA in attacks and not self.asking.unseen:
            raise BadInputError(f"The attack {LIRA} needs --unseen: tools that the model was never trained on.")

    def scan(self) -> Scan:
        found = main_job.scan_all(self._places(), self.agent)
        weights = ("The weights cannot be scanned; an audit tests them.",) if self.agent.model else ()
        return found.model_copy(update={"unchecked": found.unchecked + weights})

    def forget(self, changing: ForgetOptions) -> Report:
        asking, agent = self.asking, self.agent
        options = (asking.data, asking.retain, asking.probes, changing.out, changing.base, agent.writer)
        wants_training = any(options) or changing.training not in (None, Training())
        if changing.leaves_the_weights and wants_training:
            raise BadInputError("--channel rules out the options for training.")
        is_only_prompted = not (asking.probes or any(options[3:]) or changing.training not in (None, Training()))
        if is_only_prompted and (prompting := Prompting.of(agent, asking, changing)):
            return self._prompted(prompting, changing)
        is_out_of_reach = not (agent.model and agent.model.is_local) and (
            agent.instructions or agent.memory or agent.tools
        )
        if not wants_training and (changing.leaves_the_weights or is_out_of_reach):
            why = "--channel leaves it out." if changing.leaves_the_weights else "Its weights are out of reach."
            places = only(changing.channels, self._places())
            return self._run(UnprobedToolJob(self.target, [*places, unasked_model(why)], "forget"), changing)
        with self._training_job(changing) as job:
            return self._run(job, changing)

    def audit(self, earlier: Agent | None, base: PathLike | None = None) -> Report:
        asking, agent = self.asking, self.agent
        if earlier and asking.effort.access == "weights" and not model_of(earlier).is_local:
            raise BadInputError("--access weights needs a local model as --before, too.")
        for each in filter(None, (agent, earlier)):
            model_of(each)
        if asking.data is None:
            raise BadInputError("Give conversations that call the tools, with --data. Their queries are the probes.")
        # The earlier agent, or this one without its guard, may be the only place left that describes a retired tool.
        with open_toolbox((earlier or (agent if agent.is_guarded else Agent())).without_guard()) as earlier_toolbox:
            described = [tool for tool in earlier_toolbox.tools if tool.name in self.target.names]
        with open_toolbox(agent) as toolbox:
            examples = self._examples(agent.read_instructions(), toolbox, described)
            places, sittings = self._places(toolbox), 2 if earlier else 1
            job = ToolJob(
                self.target,
                agent,
                toolbox,
                examples,
                places,
                asking,
                sittings=sittings,
                command="audit",
                shadowing=self._shadowing(examples, base),
            )
            require_consent((agent, earlier), "requests for the tools", asking.confirm)
            return self._saved(main_job.audit(job, agent, earlier, asking.home), job)

    def audit_without_probes(self) -> Report:
        job = UnprobedToolJob(self.target, [*self._places(), unasked_model("")], "audit")
        return main_job.audit(job, self.agent, None, self.asking.home)

    def _prompted(self, prompting: Prompting, changing: ForgetOptions) -> Report:
        """A served model gets a prompt in place of training. It is audited if there is data."""
        asking, agent = self.asking, self.agent
        with open_toolbox(agent.without_guard()) as toolbox:
            errands = partial(prompting.for_a_tool, self.target, toolbox.tools)
            places = prompting.added_to(only(changing.channels, self._places(toolbox)), errands)
            if asking.data is None:
                unasked = unasked_model("To audit it, give conversations that call the tool with --data.")
                return self._run(UnprobedToolJob(self.target, [*places, unasked], "forget"), changing)
            examples = self._examples(stores.without(self.target, agent.read_instructions()).strip(), toolbox)
            return self._run(ToolJob(self.target, agent, toolbox, examples, places, asking), changing)

    @contextmanager
    def _training_job(self, changing: ForgetOptions) -> Iterator[ToolJob]:
        asking, agent, training = self.asking, self.agent, changing.training or Training()
        model = trainable(agent)
        name = f"{Path(model.name).resolve().name}-without-{'-'.join(self.target.names[:2])}"
        folder = new_folder(changing.out or "".join(c if c.isalnum() or c in "._-" else "-" for c in name), model)
        if asking.data is None and agent.writer is None:
            raise BadInputError(
                "Give conversations with --data, or a model that writes them from the schemas with --writer."
            )
        from unteach.channels.weights.methods import METHODS, find_method
        from unteach.targets.tool.weights import ToolWeights

        method = find_method(changing.method or DEFAULT_METHOD, METHODS)
        if method.name == "icul":
            raise BadInputError(
                "icul is only for `unteach bench tooldelete`. It leaves the weights as they are, and puts your "
                "queries into the chat template, where no erasure would find them."
            )
        check_helpers(agent.writer)
        base = self._base(changing.base)
        # It trains and is tested under the instructions that it will be run with.
        instructions = agent.read_instructions()
        if "prompts" in changing.channels or not changing.channels:
            instructions = stores.without(self.target, instructions).strip()
        with open_toolbox(agent.without_guard()) as toolbox:

            def weights(split: ToolSplit | None) -> Channel:
                return ToolWeights(model, base, method, split, toolbox, training, asking.testing, asking.seed)

            settings = {**method.settings, "base": base and base.name}
            settings |= training.model_dump(exclude={"stage_two", "group_size"})
            examples, places = self._examples(instructions, toolbox), only(changing.channels, self._places(toolbox))
            yield ToolJob(
                self.target,
                agent,
                toolbox,
                examples,
                places,
                asking,
                weights,
                settings,
                identity(base),
                folder,
                shadowing=self._shadowing(examples, changing.base),
            )

    def _examples(self, instructions: str, toolbox: Toolbox, described: Sequence[ToolSpec] = ()) -> ToolExamples:
        asking = self.asking
        examples = ToolExamples(instructions, toolbox.tools, described, subjects_in_force(asking.home))
        examples.data = [each for path in (asking.data, asking.retain) if path for each in examples.read(Path(path))]
        examples.probes = examples.read(Path(asking.probes)) if asking.probes else None
        return examples

    def _base(self, name: PathLike | None) -> Model | None:
        return model_of(self.agent).model_copy(update={"name": str(name)}) if name else None

    def _shadowing(self, examples: ToolExamples, base: PathLike | None) -> ShadowSampler | None:
        unseen = self.asking.unseen
        if not unseen:
            return None
        return ShadowSampler.read(Path(unseen), examples, self._base(base), self.agent.writer, self.asking.seed)

    def _places(self, opened: Combined | None = None) -> list[Channel]:
        return stores.channels_of(self.target, self.agent, self.asking.home, opened)

    def _run(self, job: ToolJob | UnprobedToolJob, changing: ForgetOptions) -> Report:
        if changing.dry_run:
            return main_job.dry_run(job, self.agent)
        asking = self.asking
        for channel in job.channels():
            if isinstance(channel, StoresChannel):
                channel.recover()
        return self._saved(main_job.forget(job, self.agent, asking.home, asking.confirm, changing.allow_most), job)

    def _saved(self, report: Report, job: ToolJob | UnprobedToolJob) -> Report:
        if self.asking.save_run:
            save_run(self.asking.save_run, SavedRun(report=report, grounds=job.grounds), [])
        return report
