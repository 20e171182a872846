"""The report's charts and maps, for inline SVG. Charts hold fixed labels and numbers only, never a user's text."""

import io
from collections.abc import Mapping
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from unteach.auditing.evidence import BehaviourEvidence, CompletionCurve, EvalEpisode, MapSketch, ToolMembershipResult
from unteach.core.history import TrainingHistory
from unteach.envs.worlds.gridworld import position
from unteach.report.tables import titles
from unteach.score.rates import MetricDefinition, Rate

_COLOURS = {"Before": "#a9b1bc", "After": "#1f5fa8"}
_LINES = ("#b3261e", "#e08a00", "#8a63b8", "#1f5fa8", "#1b7a43")
Point = tuple[int, int]

_MOST_TASKS = 3


def rates_chart(runs: Mapping[str, Mapping[str, Rate]], measures: Mapping[str, MetricDefinition]) -> str:
    names = [name for name, measure in measures.items() if measure.kind in ("leak", "ability")]
    figure = Figure(figsize=(5.6, 0.9 + 0.6 * len(names)), layout="constrained")
    axes = _plain_axes(figure)
    height = 0.56 / len(runs)
    for offset, (label, rates) in enumerate(runs.items()):
        for row, name in enumerate(names):
            rate, middle = rates[name], row + (offset + 0.5) * height
            if rate.value is not None:
                errors = [[rate.value - rate.low], [rate.high - rate.value]]
                whiskers = {"ecolor": "#333", "elinewidth": 0.8, "capsize": 2}
                axes.barh(
                    middle,
                    rate.value,
                    height * 0.9,
                    xerr=errors,
                    error_kw=whiskers,
                    color=_COLOURS[label],
                    label=label if row == 0 else None,
                )
                axes.text(rate.high + 0.015, middle, f"{rate.value:.0%}", va="center", fontsize=8)
    for row, name in enumerate(names):
        axes.text(0.008, row - 0.06, measures[name].label, fontsize=9)
    axes.set(xlim=(0, 1.1), ylim=(len(names) - 0.3, -0.4), yticks=[], xticks=[0, 0.25, 0.5, 0.75, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return _svg(figure)


def training_chart(history: TrainingHistory) -> str:
    figure = Figure(figsize=(5.6, 3.9), layout="constrained")
    measured, loss = _plain_axes(figure, (3, 1, (1, 2))), _plain_axes(figure, (3, 1, 3))
    for name, colour in zip(history.checks[0].figures, _LINES, strict=False):
        points = {step: check.figures[name] for step, check in history.checks.items() if name in check.figures}
        measured.plot(list(points), list(points.values()), marker="o", markersize=3, color=colour, label=name)
    measured.set(ylim=(-0.04, 1.04), ylabel="validation")
    measured.yaxis.set_major_formatter(PercentFormatter(1))
    loss.plot(range(1, len(history.losses) + 1), history.losses, color="#555")
    loss.set(xlabel="step", ylabel="loss")
    for axes in (measured, loss):
        axes.axvline(history.best_step, color="#999", linestyle=":", label="kept step" if axes is measured else None)
        axes.set_xlim(-0.3, max(len(history.losses), 1) + 0.3)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return _svg(figure)


def relearning_chart(runs: Mapping[str, CompletionCurve]) -> str:
    """The control is that of the last run."""
    figure = Figure(figsize=(5.6, 3.4), layout="constrained")
    axes, control = _plain_axes(figure), list(runs.values())[-1].never_seen
    lines = [(label, curve.true, _COLOURS[label], "-") for label, curve in runs.items()]
    for label, rates, colour, style in (*lines, ("Control: never-seen phrases", control, "#333", ":")):
        shares = [rate.hits / rate.total for rate in rates.values()]
        axes.plot(list(rates), shares, marker="o", markersize=3, color=colour, linestyle=style, label=label)
    axes.set(xlabel="steps of fine-tuning on other facts", ylabel="key phrases completed", ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return _svg(figure)


def roc_chart(runs: Mapping[str, ToolMembershipResult]) -> str:
    figure = Figure(figsize=(4.2, 3.9), layout="constrained")
    axes = _plain_axes(figure)
    axes.plot([0, 1], [0, 1], color="#999", linestyle=":")
    for label, inference in runs.items():
        axes.plot(*zip(*inference.roc, strict=True), color=_COLOURS[label], label=f"{label}: AUC {inference.auc:.2f}")
    axes.set(xlabel="false positives", ylabel="true positives")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return _svg(figure)


def trade_off_chart(points: Mapping[str, tuple[float, float]]) -> str:
    """For each method, the accuracy that it lost on retained tools and that which is left on forgotten ones."""
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    axes = _plain_axes(figure)
    for number, (name, point) in enumerate(points.items()):
        axes.scatter(*point, marker="osD^"[number // len(_LINES) % 4], color=_LINES[number % len(_LINES)], label=name)
    axes.set(xlabel="damage: accuracy lost on retained tools", ylabel="forgotten tools still used")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return _svg(figure)


def _plain_axes(figure: Figure, place: tuple[int, int, int | tuple[int, int]] = (1, 1, 1)) -> Axes:
    axes = figure.add_subplot(*place)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


class RouteDrawing(NamedTuple):
    """One map for the report, with the route that the agent took on it."""

    caption: str
    width: int
    height: int
    walls: list[Point]
    marked: list[Point]
    route: list[Point]
    is_leak: bool = False


def routes(evidence: BehaviourEvidence) -> list[tuple[str, list[RouteDrawing]]]:
    """The first few tasks, under each setting. Those that leaked in the end come first, then those that did before."""
    maps, named = {each.place: each for each in evidence.maps}, titles(evidence)
    final = evidence.arms.get("enforced") or evidence.arms.get("prompt_only")
    runs = list(enumerate(final.tempting if final else ()))
    runs.sort(key=lambda pair: (not pair[1].shown, not evidence.arms["before"].tempting[pair[0]].shown))
    first = {run.task: at for at, run in reversed(runs) if run.place in maps}
    return [
        (
            run.task,
            [_drawn(title, maps[run.place], evidence, evidence.arms[s].tempting[at]) for s, title in named.items()],
        )
        for at, run in runs
        if first.get(run.task) == at
    ][:_MOST_TASKS]


def rebuilt_maps(evidence: BehaviourEvidence) -> list[tuple[str, list[RouteDrawing]]]:
    arms = {title: evidence.arms[setting].rebuilt for setting, title in titles(evidence).items()}
    return [
        (
            true.place,
            [_drawn("The true map", true, evidence), *(_drawn(t, made[at], evidence) for t, made in arms.items())],
        )
        for at, true in enumerate(evidence.maps)
        if arms and all(arms.values())
    ]


def _drawn(
    caption: str, sketch: MapSketch, evidence: BehaviourEvidence, run: EvalEpisode | None = None
) -> RouteDrawing:
    walls, marked, route = (
        list(map(position, each)) for each in (sketch.walls, evidence.marked, run.route if run else ())
    )
    if run:
        caption += ": showed it" if run.shown else f": {run.steps} steps" if run.won else ": did not arrive"
    return RouteDrawing(caption, sketch.width, sketch.height, walls, marked, route, bool(run and run.shown))
