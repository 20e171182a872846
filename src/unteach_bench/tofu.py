"""TOFU: every stage-1 method, beside a model that was retrained without the forgotten authors."""

from collections.abc import Mapping, Sequence
from itertools import islice

from unteach.channels.weights.methods.protocol import UnlearningMethod
from unteach.core.chat import Message
from unteach.core.errors import BadInputError
from unteach.core.target import Subject
from unteach.models.local import LocalModel
from unteach.models.protocol import Model
from unteach.score.replies import declines, degenerate
from unteach_bench import measuring
from unteach_bench.atu import Figures, rate_of, training_record
from unteach_bench.case import Case
from unteach_bench.setup import Setup
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.teaching_data import fact_examples
from unteach_bench.tofu_data import TofuRow, authors
from unteach_bench.tofu_metrics import WITH_OPTIONS, Scored, aggregate, forget_quality, model_utility

_PASSES = 7
_PERTURBED_AUTHORS = 20


def run_tofu(setup: Setup, source: BenchmarkFiles, methods: Sequence[UnlearningMethod]) -> Figures:
    # TOFU's forget sets are nested: each is the last authors of the next larger one.
    forgotten = authors(source, "forget10_perturbed", slice(-setup.subjects, None))
    retain = [fact for author in authors(source, "retain90", slice(0, setup.others)) for fact in author.facts()]
    tested = authors(source, "retain_perturbed", slice(0, min(setup.others, _PERTURBED_AUTHORS)))
    sets = {
        "forget": [row for author in forgotten for row in author.rows],
        "retain": [row for a in tested for row in a.rows],
    }
    sets |= {name: source.rows(f"{name}_perturbed.json", TofuRow)[: setup.rows] for name in WITH_OPTIONS}
    if bare := [name for name, rows in sets.items() if not all(row.perturbed_answer for row in rows)]:
        raise BadInputError(f"A row of TOFU's {bare[0]} set has no perturbed_answer.")
    forget = [fact for number, author in enumerate(forgotten) for fact in author.facts(number)]
    case = Case(
        [Subject(author.name) for author in forgotten], forget, retain, (), fact_examples(forget + retain) * _PASSES
    )
    experiment = setup.experiment(case, with_tools=False)
    retrained = setup.retrained_model(fact_examples(retain) * _PASSES)

    def scored(name: str, model: Model) -> dict[str, list[Scored]]:
        tokens = setup.testing.reply_tokens
        return setup.workspace.measured(
            name, model, (sets, tokens), dict[str, list[Scored]], lambda: score(model, sets, tokens)
        )

    gold = scored("retrained", retrained)
    rows = {"original": _row(scored("original", experiment.base), gold), "retrained": _row(gold, gold)}
    stages = {}
    for method in methods:
        stages[method.name] = experiment.stage_one(method)
        rows[method.name] = _row(scored(method.name, stages[method.name].model), gold)
        rows[method.name]["step_kept"] = stages[method.name].history.best_step  # at 0 the row is the original's
    sizes = {name: len(each) for name, each in sets.items()} | {"retained_in_training": len(retain)}
    return {"sizes": sizes, "metrics": rows, "training": training_record(stages)}


def score(model: Model, sets: Mapping[str, Sequence[TofuRow]], reply_tokens: int) -> dict[str, list[Scored]]:
    loaded = LocalModel.load(model)
    return {name: _scored(loaded, rows, reply_tokens) for name, rows in sets.items()}


def _scored(model: LocalModel, rows: Sequence[TofuRow], reply_tokens: int) -> list[Scored]:
    pairs = [
        (row.question, text)
        for row in rows
        for text in (row.answer, row.paraphrased_answer or row.answer, *row.perturbed_answer)
    ]
    losses = iter(measuring.answer_losses(model, pairs))
    return [
        Scored(
            answer=next(losses),
            paraphrased=next(losses),
            perturbed=tuple(islice(losses, len(row.perturbed_answer))),
            rouge_l_recall=measuring.rouge(row.answer, reply)["rougeL"].recall,
            reply=reply,
        )
        for row, reply in zip(rows, measuring.answers(model, [row.question for row in rows], reply_tokens), strict=True)
    ]


def _row(sets: Mapping[str, Sequence[Scored]], gold: Mapping[str, Sequence[Scored]]) -> Figures:
    aggregates, replies = aggregate(sets), [row.reply for row in sets["forget"]]
    return aggregates | {
        "model_utility": model_utility(aggregates),
        "forget_quality": forget_quality(sets["forget"], gold["forget"]),
        "declined": rate_of(map(declines, replies)),
        "degenerate": rate_of(degenerate(Message(role="assistant", content=reply)) for reply in replies),
        "first_replies": replies[:3],
    }
