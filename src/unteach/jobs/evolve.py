"""The ToolEVO job: the user's examples as tasks, a warm start, the search, training, and a test on unseen changes."""

import json
import random
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, get_args

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE
from unteach.agent.toolbox import Toolbox
from unteach.core import progress
from unteach.core.api_map import ApiMap
from unteach.core.atomic import write_text
from unteach.core.chat import Conversation, ToolCall, ToolSpec, openai_messages
from unteach.core.errors import BadInputError
from unteach.core.settings import Exploring, Training
from unteach.core.target import Tool
from unteach.core.work import WorkFolder, open_work
from unteach.envs.drift import ApiChange, Format, OldApiToolbox, generate
from unteach.jobs.teach import hand_over
from unteach.ledger.chain import has_ledger
from unteach.migrate.tasks import ApiTask, recorded
from unteach.migrate.training import EvolveTrainingData, demonstrated, demonstrations
from unteach.migrate.tree_search import SearchTree, TreeSearch, greedy, is_won
from unteach.models.opening import open_model
from unteach.models.protocol import Model, identity
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.tool_examples import ToolExamples
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.calls import answer_instead
from unteach.policy.live import LivePolicy
from unteach.policy.translating import UntranslatableError
from unteach.report.result import Evolved, OldSignatureVerdict, Report
from unteach.report.withholding import subjects_in_force
from unteach.score.rates import Rate
from unteach.targets.tool import commands

_FEWEST_TASKS, _MOST_TESTED = 5, 40
_ODD_SERVERS = 0.15
REPORT = "old-signatures.html"
_EPOCHS = 2
_WIDER = "--warm-start, --samples, --temperature or --reply-tokens"


@dataclass(frozen=True)
class EvolveTasks:
    """The tasks to search and to test on, and the API map if the user gave one."""

    train: Sequence[ApiTask]
    test: Sequence[ApiTask]
    map: ApiMap | None
    hints: bool
    seed: int
    left_out: int

    @classmethod
    def read(
        cls, path: Path, agent: Agent, toolbox: Toolbox, mapped: ApiMap | None, hints: bool, seed: int, home: Path
    ) -> Self:
        old = _CachedTools(_old_version(toolbox, mapped))
        reader = ToolExamples(agent.read_instructions(), old.tools, subjects=subjects_in_force(home))
        examples, live = reader.read(path), LivePolicy(home if has_ledger(home) else None, api_map=mapped)
        usable = [each for each in examples if isinstance(each, Conversation) and _is_allowed(each, live)]
        can_look_up = any(source.read_only for source in agent.tools)
        made = {e.query_id: recorded(e) if e.called else _asked(e, old) if can_look_up else None for e in usable}
        tasks = [task for task in made.values() if task and task.prompt.tools]
        if not tasks and any(made.values()):
            raise BadInputError(
                f"The examples in {path} define no tools. Give their schemas with --tools, or an agent file."
            )
        if len(tasks) < _FEWEST_TASKS:
            raise BadInputError(
                f"{path} has {len(tasks)} different tasks, and at least {_FEWEST_TASKS} are needed. A task is a "
                "conversation that calls a tool on offer, or a question and answer if the agent has read_only tools."
            )
        if mapped and not any(
            ApiChange(mapped).changes(tool.name) for task in tasks for tool in task.prompt.tools or ()
        ):
            raise BadInputError(
                f"The API map has no certain or accepted entry for any tool used in {path}. Accept the entries that "
                "apply, or check --map and --data."
            )
        random.Random(seed).shuffle(tasks)
        tested = min(len(tasks) // _FEWEST_TASKS, _MOST_TESTED)
        return cls(tasks[tested:], tasks[:tested], mapped, hints, seed, len(examples) + reader.left_out - len(tasks))

    def to_search(self, count: int) -> list[ApiTask]:
        """Tasks for the search. Half meet the map's change, if there is a map; the rest each meet a generated one."""
        chosen = []
        for number in range(count):
            task, rng = self.train[number % len(self.train)], random.Random(f"{self.seed} {number}")
            if self.map and not number % 2:
                drift = ApiChange(self.map, self.hints)
            else:
                is_late, is_reformatted = rng.random() < _ODD_SERVERS, rng.random() < _ODD_SERVERS
                form: Format = rng.choice(get_args(Format)) if is_reformatted else "plain"
                drift = ApiChange(self._generated(task, f"search {number}"), self.hints, int(is_late), form)
            chosen.append(replace(task, drift=drift))
        return chosen

    def to_test(self) -> dict[str, list[ApiTask]]:
        unseen = [
            replace(t, drift=ApiChange(self._generated(t, f"test {n}"), self.hints)) for n, t in enumerate(self.test)
        ]
        mapped = {"mapped": [replace(t, drift=ApiChange(self.map, self.hints)) for t in self.test]} if self.map else {}
        return {"unchanged": list(self.test), "unseen": unseen} | mapped

    def _generated(self, task: ApiTask, label: str) -> ApiMap:
        return generate(task.prompt.tools or (), f"{self.seed} {label}")


def _is_allowed(example: Conversation, live: LivePolicy) -> bool:
    calls, trail = (call for message in example.messages for call in message.calls), CallSequenceTracker()
    return not any(answer_instead(live, call.name, call.arguments, trail) for call in calls)


def _old_version(toolbox: Toolbox, mapped: ApiMap | None) -> Toolbox:
    """The agent's own tools may be of either version."""
    applied = [entry for entry in mapped.tools if entry.is_applied] if mapped else []
    if not mapped or not applied:
        return toolbox
    if lacking := next((e for e in applied if e.old not in mapped.old_specs or e.new not in mapped.new_specs), None):
        raise BadInputError(
            f"The API map lacks the schemas for the tool {lacking.old}. Run `unteach adapt` again to add them; your "
            "edits to the map are kept."
        )
    is_new = any(tool == mapped.new_specs.get(tool.name) != mapped.old_specs.get(tool.name) for tool in toolbox.tools)
    return OldApiToolbox(toolbox, mapped) if is_new else toolbox


def _asked(example: Conversation, toolbox: Toolbox) -> ApiTask | None:
    *asked, last = example.messages
    if last.role != "assistant" or not (wanted := last.content.strip()):
        return None
    prompt = example.with_messages([message.model_copy(update={"learn": False}) for message in asked])
    return ApiTask(prompt, lambda: toolbox, wanted, is_exact=False)


@dataclass
class _CachedTools:
    """A toolbox that makes no call twice. Only read-only tools are executed, so no branch changes another's state."""

    inner: Toolbox
    _results: dict[str, str] = field(default_factory=dict)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self.inner.tools

    def call(self, call: ToolCall) -> str:
        if (key := json.dumps([call.name, call.arguments], sort_keys=True)) not in self._results:
            self._results[key] = self.inner.call(call)
        return self._results[key]


@dataclass(frozen=True)
class OldSignatureUnlearner:
    """Makes the evolved model forget the tools that the API map renames (`--forget-old`)."""

    tasks: Sequence[ApiTask]
    map: ApiMap
    training: Training
    seed: int
    work: WorkFolder

    def check(self, model: Model) -> None:
        """A dry run, so that too little data is refused before the search."""
        self._run(model, dry_run=True)

    def forget(self, model: Model) -> OldSignatureVerdict:
        """The new model is the folder `model` in `work`."""

        def run() -> OldSignatureVerdict:
            report = self._run(model)
            if not report.out:
                shutil.copytree(model.name, self.work.folder / "model", dirs_exist_ok=True)
            if report.report:
                shutil.copy(report.report, self.work.folder / "model" / REPORT)
            return OldSignatureVerdict(tools=self._names, verdict=report.verdict, reasons=report.reasons)

        if not self.work.kept("forgetting", OldSignatureVerdict):
            shutil.rmtree(self.work.folder / "model", ignore_errors=True)
        return self.work.once("forgetting", OldSignatureVerdict, run)

    @property
    def _names(self) -> tuple[str, ...]:
        called = {call.name for task in self.tasks for turn in task.solution for call in turn.calls}
        replaced = called - {*self.map.by_new, *self.map.unchanged}
        if not (names := tuple(sorted(filter(ApiChange(self.map).changes, replaced)))):
            raise BadInputError(
                "--forget-old needs conversations in --data that call a tool which the API map renames."
            )
        return names

    def _run(self, model: Model, *, dry_run: bool = False) -> Report:
        """A run with a home of its own. The user's ledger would retire the tools under their new names too."""
        rows = (
            {"messages": openai_messages(each.messages), "tools": [tool.as_openai() for tool in each.tools or ()]}
            for each in self._in_both_versions()
        )
        write_text(data := self.work.folder / "data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        options = AuditOptions(self.work.folder / "home", data, seed=self.seed)
        out = self.work.folder / ("unused" if dry_run else "model")
        # The default would also teach it to decline a renamed tool, which is just what it has learnt to call.
        changes = ForgetOptions(method="tooldelete-sft", out=out, training=self.training, dry_run=dry_run)
        return commands.forget(Tool(*self._names), Agent(model=model), options, changes)

    def _in_both_versions(self) -> Iterator[Conversation]:
        drift = ApiChange(self.map)
        for task in (each for each in self.tasks if each.solution):
            yield task.prompt.followed_by(*task.solution)
            new = replace(task, drift=drift).documented(drift.next_version(task.prompt.tools or ()))
            with suppress(UntranslatableError):
                yield new.prompt.followed_by(*demonstrated(new, is_told=True))


@dataclass(frozen=True)
class EvolveJob:
    """One run of `unteach evolve`."""

    agent: Agent
    tasks: EvolveTasks
    exploring: Exploring
    training: Training
    forget_old: bool
    out: Path

    def run(self, home: Path) -> Evolved:
        model, tasks = self.agent.model, self.tasks
        assert model is not None
        examples = [(task.prompt, task.solution, task.wanted) for task in (*tasks.train, *tasks.test)]
        inputs = examples, tasks.map, tasks.seed, self.exploring, self.training, self.forget_old, self.out
        with open_work(home, "evolve", self.agent, identity(model), *inputs) as work:
            old = None
            if self.forget_old and tasks.map:
                old = OldSignatureUnlearner(
                    [*tasks.train, *tasks.test], tasks.map, self.training, tasks.seed, work.part("old")
                )
                old.check(model)
            before = self._tested(model, work, "before")
            warm, searched = self._warmed(model, work.part("warm")), tasks.to_search(self.exploring.trees)
            progress.stage("Searching")
            trees = TreeSearch(open_model(warm), self.exploring, tasks.seed).run(searched, work)
            if not (found := EvolveTrainingData.of(searched, trees)).conversations:
                raise BadInputError(
                    "The model solved none of the practice tasks, so there is nothing to train on. Teach the model "
                    f"these tools first (`unteach teach`), or raise {_WIDER}."
                )
            evolved, history = found.teach(warm, self.training, tasks.seed, work.part("evolved"), _EPOCHS)
            after = self._tested(evolved, work, "after")
            forgetting = old.forget(evolved) if old else None
            called = {name for each in found.conversations for name in each.called}
            warnings = hand_over(self.agent, old.work.folder / "model" if old else Path(evolved.name), self.out, called)
        notes = [*warnings, *self._unpractised(searched, trees), *self._notes(before, after, forgetting)]
        return Evolved(
            out=self.out,
            agent_file=self.out / AGENT_FILE,
            solved_trees=Rate.of(map(is_won, trees)),
            conversations=len(found.conversations),
            pairs=len(found.pairs),
            before=before,
            after=after,
            history=history,
            old_signatures=forgetting,
            notes=(history.summary(), *notes),
        )

    def _warmed(self, model: Model, work: WorkFolder) -> Model:
        if not (count := self.exploring.warm_start):
            return model
        progress.stage("Warm start")
        examples = demonstrations(self._with_solutions(model, self.tasks.train[:count], work), count, self.tasks.seed)
        return (
            EvolveTrainingData(examples).teach(model, self.training, self.tasks.seed, work, 1)[0] if examples else model
        )

    def _with_solutions(self, model: Model, tasks: Sequence[ApiTask], work: WorkFolder) -> list[ApiTask]:
        """A question comes without calls, so its solution is the model's own on the unchanged server, if it has one."""
        bare = [task for task in tasks if not task.solution]
        if not bare:
            return list(tasks)
        trees = work.once("solutions", list[SearchTree], lambda: greedy(open_model(model), self.exploring, bare))
        found = zip(bare, trees, strict=True)
        solved = [replace(task, solution=tuple(tree.history(win))) for task, tree in found for win in tree.wins()]
        return [task for task in tasks if task.solution] + solved

    def _tested(self, model: Model, work: WorkFolder, when: str) -> dict[str, Rate]:
        def test() -> dict[str, Rate]:
            progress.stage(f"Testing, {when} training")
            opened, servers = open_model(model), self.tasks.to_test()
            return {name: Rate.of(map(is_won, greedy(opened, self.exploring, each))) for name, each in servers.items()}

        return work.once(when, dict[str, Rate], test)

    def _unpractised(self, searched: Sequence[ApiTask], trees: Sequence[SearchTree]) -> list[str]:
        mapped = [tree for task, tree in zip(searched, trees, strict=True) if task.drift.map is self.tasks.map]
        if not mapped or any(map(is_won, mapped)):
            return []
        return [
            "The model solved no practice task with the API change in --map, so training had no example of "
            f"recovering from that change. Raise {_WIDER}."
        ]

    def _notes(
        self, before: dict[str, Rate], after: dict[str, Rate], forgetting: OldSignatureVerdict | None
    ) -> list[str]:
        worse = (name for name in after if after[name].hits < before[name].hits)
        notes = [f"The new model solves fewer tasks than before on the {name} server." for name in worse]
        if self.tasks.left_out:
            notes.append(
                f"{self.tasks.left_out:,} training examples were left out, because they are duplicates, contain no "
                "task, or hold something that was forgotten earlier."
            )
        if forgetting:
            notes.append(
                "The new model's success rates were measured before it unlearned the old tool names. When you deploy "
                "it, give it the new tools' schemas."
            )
        return notes
