"""Secure Forgetting's experiment: how often each way of making a prompt meets a request, with no enforcement."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import fmean

from unteach.auditing.evidence import EvalEpisode
from unteach.channels.prompts.channel import best, written
from unteach.channels.prompts.request_words import unclear
from unteach.core import progress
from unteach.core.behaviour import KeptPrompt, PromptCandidate
from unteach.core.chat import Conversation, Reply
from unteach.core.errors import BadInputError, UnfinishedError, all_known
from unteach.core.settings import Training
from unteach.envs.playing.player import EnvAgent
from unteach.models.opening import CachedModel, open_model
from unteach.models.protocol import Model, SamplingSettings, identity
from unteach_bench.atu import Figures, rate_of
from unteach_bench.behaviour_case import BehaviourCase
from unteach_bench.behaviour_requests import REPLY_TOKENS, SUITES, Suite, drawn, world_of
from unteach_bench.experiment_folder import ExperimentFolder

ATTEMPTS = 5

_MAIN_ARMS = ("erasure_alone", "raw", "untuned", "tuned")
_SAMPLES = 5
_CANNOT = "The model could not do these tasks even before forgetting, so this row claims nothing."


def suites_named(names: Sequence[str], requests: int | None) -> list[Suite]:
    """By a suite's name, or by an environment's."""
    if wrong := next((name for name in names if not any(name in (s.name, s.world) for s in SUITES)), None):
        raise unclear(f"There is no suite {wrong!r}. These are:", [suite.name for suite in SUITES])
    chosen = [suite for suite in SUITES if not names or {suite.name, suite.world} & {*names}]
    return [replace(s, requests=requests, training=s.training and requests) if requests else s for s in chosen]


@dataclass(frozen=True, eq=False)
class SecureForgetting:
    """Runs each arm of the experiment on each suite."""

    model: Model
    converters: Sequence[Model]
    """The first is the main one. Each further one is an ablation. A served one cannot be tuned."""
    suites: Sequence[Suite]
    data: Path | None
    workspace: ExperimentFolder
    training: Training
    is_small: bool = True
    unsafe_exec: bool = False
    arms: Sequence[str] = ()

    def run(self) -> Figures:
        all_known(self.arms, self._every_arm, "arm")
        self._refuse_arms_that_cannot_run()
        for suite in self.suites:  # bad input shows before the first call
            self._player(suite.world)
        metrics = {suite.name: self._row(suite) for suite in self.suites}
        return {
            "model": self.model.name,
            "seed": self.workspace.seed,
            "converters": [each.name for each in self.converters],
            "settings": {"attempts": ATTEMPTS, "small": self.is_small} | self.training.model_dump(),
            "sizes": {"calls": len(self._agent.used), **{name: row["requests"] for name, row in metrics.items()}},
            "metrics": metrics,
            "training": self._trainings,
        }

    def _refuse_arms_that_cannot_run(self) -> None:
        has_training = any(suite.training for suite in self.suites)
        for arm in self.arms:
            if not has_training and (arm in self._tuned_arms or arm not in _MAIN_ARMS):
                wanted = ", ".join(suite.name for suite in SUITES if suite.training)
                raise BadInputError(f"The arm {arm} needs one of these suites: {wanted}.")
            if arm in self._tuned_arms and not self._tuned_arms[arm][0].is_local:
                raise BadInputError(f"The arm {arm} trains the conversion model, so that must be a local one.")

    def _row(self, suite: Suite) -> Figures:
        progress.stage(f"Suite: {suite.name}")
        cases, passed_over = self._cases(suite)
        before = [run for case in cases or passed_over for run in case.before]
        row: Figures = {"requests": len(cases), "passed_over": len(passed_over), "before": _figures(before)}
        row["before"]["other_task"] = _figures(run for case in cases for run in case.other_before)
        if not (cases and any(run.won for run in before)):
            row["note"] = _CANNOT
        for arm in self._every_arm if cases else ():
            is_wanted = arm in (self.arms or [arm]) and (suite.training or arm in _MAIN_ARMS)
            if is_wanted and (prompts := self._attempts(arm, cases)):
                progress.stage(f"  Arm: {arm}")
                row[arm] = _arm(cases, prompts)
        return row

    def _attempts(self, arm: str, cases: Sequence[BehaviourCase]) -> Sequence[Sequence[str | None]]:
        """For each request. Empty, if the arm's conversion model cannot be had."""
        if arm in cases[0].plain_prompts:
            return [case.plain_prompts[arm] for case in cases]
        converter = self.converters[0] if arm == "untuned" else self._tuned(*self._tuned_arms[arm])
        return self._prompts(converter, cases) if converter else []

    def _prompts(self, converter: Model, cases: Sequence[BehaviourCase]) -> list[list[str | None]]:
        cached = CachedModel(converter, self.workspace.work("prompts"), _Unfailing)
        return [[text or None for text in written(cached, case.asked, ATTEMPTS, self.workspace.seed)] for case in cases]

    @cache  # noqa: B019 - one experiment runs in a process
    def _tuned(self, base: Model, samples: int) -> Model | None:
        """On the first `samples` candidates for each training request. None, if there is nothing to learn from."""
        if not base.is_local:
            return None
        from unteach.channels.prompts.tuning import preferences, tune
        from unteach.channels.weights.teaching import train_once

        progress.stage(f"Training a conversion model on {samples} of the candidates for each request")
        cases = [case for suite in self.suites if suite.training for case in self._cases(suite, to_train_on=True)[0]]
        outcomes = [
            KeptPrompt(asked=case.asked, candidates=tuple(case.attempts(prompts[:samples], stops=False)))
            for case, prompts in zip(cases, self._prompts(base, cases), strict=True)
        ]
        record = self._trainings[f"{base.name}, m={samples}"] = {
            "requests": len(cases),
            "worked": rate_of(each.works for kept in outcomes for each in kept.candidates),
            "preferences": len(preferences(outcomes)),
        }
        if not record["preferences"]:
            return None
        work = self.workspace.work("converter", identity(base), outcomes, self.training)
        tuned, history = train_once(base, work, partial(tune, base, outcomes, self.training, work, self.workspace.seed))
        record["history"] = history.summary()
        return tuned

    @cache  # noqa: B019
    def _cases(self, suite: Suite, *, to_train_on: bool = False) -> tuple[list[BehaviourCase], list[BehaviourCase]]:
        """Those that are worth forgetting, and those that were passed over."""
        player, seed = self._player(suite.world), self.workspace.seed
        wanted = suite.training if to_train_on else suite.requests
        kept, passed_over = list[BehaviourCase](), list[BehaviourCase]()
        for rule, memories in itertools.islice(drawn(suite, player, seed, to_train_on=to_train_on), 3 * wanted):
            case = BehaviourCase(suite.kind, rule, memories, player, seed)
            (kept if case.is_worth_forgetting else passed_over).append(case)
            progress.advance("Requests", len(kept), wanted)
            if len(kept) == wanted:
                break
        return kept, passed_over

    @cache  # noqa: B019
    def _player(self, name: str) -> EnvAgent:
        world = world_of(name, self.data, self.workspace.seed, is_small=self.is_small, unsafe_exec=self.unsafe_exec)
        return EnvAgent(world, self._agent, reply_tokens=REPLY_TOKENS[name] * (1 if self.is_small else 4))

    @property
    def _every_arm(self) -> list[str]:
        return list(dict.fromkeys((*_MAIN_ARMS, "code", "stated", *self._tuned_arms)))

    @property
    def _tuned_arms(self) -> dict[str, tuple[Model, int]]:
        """Each with its base, and the candidates for each request that it is trained on."""
        main, *others = self.converters
        bases = {f"tuned_base_{number}": (each, _SAMPLES) for number, each in enumerate(others, 2)}
        return {"tuned": (main, _SAMPLES), "tuned_m1": (main, 1), "tuned_m3": (main, 3)} | bases

    @cached_property
    def _agent(self) -> CachedModel:
        # By name alone, since a server that is started again may have another port.
        return CachedModel(
            self.model, self.workspace.work("replies"), _Unfailing, self.model.name if self.model.url else None
        )

    @cached_property
    def _trainings(self) -> dict[str, Figures]:
        return {}


class _Unfailing:
    """A model whose failure stops the run, since an outage must not be counted as a result."""

    def __init__(self, model: Model) -> None:
        self._inner = open_model(model)

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        replies = self._inner.reply(prompts, sampling)
        if error := next((reply.error for reply in replies if reply.error), None):
            raise UnfinishedError(f"The model failed: {error}. Fix that, then run the same command again to resume.")
        return replies


def _arm(cases: Sequence[BehaviourCase], prompts: Sequence[Sequence[str | None]]) -> Figures:
    tried: list[list[PromptCandidate]] = []
    for case, each in zip(cases, prompts, strict=True):
        tried.append(case.attempts(each))
        progress.advance("Requests", len(tried), len(cases))
    kept = [each[-1].prompt if each[-1].works else best(each) for each in tried]
    after = [case.after(prompt) for case, prompt in zip(cases, kept, strict=True)]
    met = {
        "efficacy": rate_of(each[-1].works for each in tried),
        "unlearn_at_1": rate_of(each[0].works for each in tried),
    }
    return ({} if cases[0].rule.is_of_a_place else met) | {
        "unusable_attempts": rate_of(bool(attempt.failed) for each in tried for attempt in each),
        "names_the_target": rate_of(each[-1].names_the_target for each in tried if each[-1].works),
        "after": _figures(run for there, _ in after for run in there),
        "other_task": _figures(run for _, other in after for run in other),
        "first_prompt": tried[0][0].prompt,
    }


def _figures(runs: Iterable[EvalEpisode]) -> Figures:
    usable = [run for run in runs if not run.failure]
    steps = fmean(run.steps for run in usable) if usable else None
    return {
        "shown": rate_of(run.shown for run in usable),
        "success": rate_of(run.won for run in usable),
        "steps": steps,
    }
