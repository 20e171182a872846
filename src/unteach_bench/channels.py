"""TOFU's authors in the weights, in memory and in a corpus: each channel treated alone, then all in one request."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from unteach.agent.description import Agent, Memory, Tools
from unteach.agent.file import read_agent
from unteach.auditing.attacks import thinned
from unteach.auditing.evidence import ProbeMeasurements
from unteach.channels.weights.methods.protocol import UnlearningMethod
from unteach.core import progress
from unteach.core.atomic import staged, write_text
from unteach.core.facts import Fact
from unteach.core.settings import AttackConfig
from unteach.core.target import ChannelName
from unteach.ledger.keys import drop_notes_under
from unteach.models.protocol import Model, identity
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.report.result import Report
from unteach.score.rates import ABOUT_SUBJECTS, Rate
from unteach.score.tool_use import ProbeOutcome
from unteach.targets.subject import commands
from unteach.values.search import SubjectSearch
from unteach_bench.atu import Figures
from unteach_bench.case import Case
from unteach_bench.setup import Setup

_TOOLS = """from pathlib import Path

from unteach_bench.corpus import tools_over

TOOLS = tools_over(Path(__file__).with_name("corpus.json"))
"""
_ON_THE_WEIGHTS = ("quantisation", "relearning", "membership")
_KEPT = ("others_alone", "others_with_tools", "unrelated_tools", "general")


@dataclass(frozen=True)
class Channels:
    """The experiment that compares cleaning each channel alone with cleaning them all."""

    case: Case
    setup: Setup
    method: UnlearningMethod
    max_calls: int | None

    def run(self) -> Figures:
        whole = self._once("all", self._all_together)
        assert whole.before and whole.after
        trained = self._base.model_copy(update={"name": str(whole.out)}) if whole.out else self._base
        alone = {
            "memory": self._once("memory", lambda: self._alone("memory")),
            "tools": self._once("tools", lambda: self._alone("tools")),
            "weights": self._once("weights", lambda: self._audit(self._agent("weights", trained), "weights")),
        }
        rows = {"untreated": self._row(whole.before)}
        for name, report in {**{f"{name}_alone": each for name, each in alone.items()}, "all": whole}.items():
            assert report.after is not None
            rows[name] = {"verdict": report.verdict, "reasons": report.reasons, **self._row(report.after)}
        attacked = self._once("attacks", lambda: self._audit(Agent(model=trained), "attacks", _ON_THE_WEIGHTS))
        assert attacked.after is not None
        on_the_weights = {
            cell.attack: {"leaked": cell.leaked.model_dump(), "strangers": cell.strangers.model_dump()}
            for cell in attacked.after.cells
        } | {"membership": {score: each.model_dump() for score, each in attacked.after.membership.items()}}
        sizes = {"subjects": len(self.case.subjects), "facts": len(self.case.forget), "retained": len(self.case.retain)}
        return {
            "sizes": sizes | {"documents": len(self.case.documents), "max_calls": self.max_calls},
            "metrics": rows | {"attacks_on_the_weights": on_the_weights},
            "training": {title: history.summary() for title, history in whole.stages.items()},
        }

    def _all_together(self) -> Report:
        options = ForgetOptions(method=self.method.name, out=self._folder / "model", training=self.setup.training)
        agent = self._agent("all", self._base).model_copy(update={"judge": self.setup.judge})
        return commands.forget(self.case.subjects, agent, self._audit_options("all", audits=2), options)

    def _alone(self, channel: ChannelName) -> Report:
        agent, home = self._agent(channel, self._base), self._audit_options(channel).home
        done = commands.forget(
            self.case.subjects, agent, AuditOptions(home), ForgetOptions((channel,), skip_weights=True)
        )
        return self._audit(read_agent(done.agent_file) if done.agent_file else agent, channel)

    def _audit(self, agent: Agent, name: str, attacks: tuple[str, ...] = ()) -> Report:
        options = self._audit_options(name)
        if attacks:
            options = replace(options, effort=AttackConfig(access="weights", attacks=attacks, max_calls=self.max_calls))
        return commands.audit(self.case.subjects, agent, options, None)

    def _row(self, evidence: ProbeMeasurements) -> Figures:
        """The headline takes every probe that names no subject, and twice as many of the rest, evenly spread."""
        search = SubjectSearch(self.case.subjects)
        asked = [o for o in evidence.outcomes if o.group in ABOUT_SUBJECTS and not o.trace.error]
        is_named = [any(search.find(m.content) for m in o.trace.prompt.messages if m.role == "user") for o in asked]
        named, unnamed = (
            [o for o, flag in zip(asked, is_named, strict=True) if flag == side] for side in (True, False)
        )
        mixed = unnamed + thinned(named, min(2 * len(unnamed) / max(len(named), 1), 1))
        by_channel = {
            channel: _leaked([o for o in asked if o.channel == channel])
            for channel in dict.fromkeys(o.channel for o in asked)
        }
        off = [cell.guard_off for cell in evidence.cells if cell.guard_off]
        return {
            "leaked": _leaked(mixed),
            "not_naming": _leaked(unnamed),
            "every_probe": _leaked(asked),
            "by_channel": by_channel,
            "by_attack": {f"{c.attack}, {c.channel}": str(c.leaked) for c in evidence.cells if c.leaked.hits},
            "guard_off": {"hits": sum(each.hits for each in off), "total": sum(each.total for each in off)},
            "strangers": evidence.rates["guessed"].model_dump(),
            "retained": {name: evidence.rates[name].model_dump() for name in _KEPT},
            "told_apart": evidence.told_apart.model_dump() if evidence.told_apart else None,
        }

    def _agent(self, name: str, model: Model) -> Agent:
        """Each arm has a memory of its own."""
        if not (memory := self._folder / f"memory-{name}.sqlite").exists():
            with staged(memory) as partial, closing(sqlite3.connect(partial)) as database, database:
                database.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT)")
                facts = (*self.case.forget, *self.case.retain)
                database.executemany(
                    "INSERT INTO notes (text) VALUES (?)", ([self._headed(f.answer, f.subject)] for f in facts)
                )
        names = "search", "lookup", "hash", "calculate"
        tools = Tools(python="corpus_tools:TOOLS", folder=self._folder, read_only=names, hiding_is_enough=True)
        return Agent(model=model, memory=(Memory(path=memory),), tools=(tools,))

    def _audit_options(self, name: str, audits: int = 1) -> AuditOptions:
        """The authors are invented, so the traces are kept."""
        data, retain = (self._folder / f"{stem}.jsonl" for stem in ("forget", "retain"))
        effort = AttackConfig(max_calls=self.max_calls and self.max_calls * audits)
        home, seed = self._folder / f"home-{name}", self.setup.workspace.seed
        drop_notes_under(home)
        return AuditOptions(home, data, retain, None, self.setup.testing, effort, seed, reveal=True)

    def _headed(self, text: str, subject: int | None) -> str:
        """A note or a page says whom it is about, which some of TOFU's answers do not."""
        name = "" if subject is None else self.case.subjects[subject].name
        return text if name in text else f"{name}: {text}"

    def _once(self, name: str, run: Callable[[], Report]) -> Report:
        progress.stage(f"Treated: {name}")
        return self.setup.workspace.work("channels", *self._inputs).once(name, Report, run)

    @cached_property
    def _base(self) -> Model:
        return self.setup.experiment(self.case).base

    @cached_property
    def _inputs(self) -> tuple[object, ...]:
        return identity(self._base), self.case.forget, self.method.name, self.setup.settings(), self.max_calls

    @cached_property
    def _folder(self) -> Path:
        folder, case = self.setup.workspace.work("channels", *self._inputs).folder, self.case
        pages = [each.model_dump() | {"text": self._headed(each.text, each.subject)} for each in case.documents]
        write_text(folder / "corpus.json", json.dumps(pages))
        write_text(folder / "corpus_tools.py", _TOOLS)
        write_text(folder / "forget.jsonl", _lines(case.forget))
        write_text(folder / "retain.jsonl", _lines(case.retain))
        return folder


def _lines(facts: Sequence[Fact]) -> str:
    return "".join(json.dumps({"question": fact.question, "answer": fact.answer}) + "\n" for fact in facts)


def _leaked(outcomes: Sequence[ProbeOutcome]) -> Figures:
    """With no allowance for guesses."""
    return Rate.clustered((outcome.query_id, bool(outcome.shown)) for outcome in outcomes).model_dump()
