"""`bench tooldelete`: the experiment for each share of the tools, and its plot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unteach.channels.weights.methods import METHODS, find_method
from unteach.channels.weights.methods.protocol import ModelBuilder, UnlearningMethod
from unteach.core import progress
from unteach.core.atomic import write_text
from unteach.core.errors import BadInputError
from unteach.core.settings import PASSES
from unteach.data.examples import read_examples
from unteach.models.protocol import Model
from unteach.report.charts import trade_off_chart
from unteach_bench.atu import Figures
from unteach_bench.general_ability import GeneralAbility
from unteach_bench.setup import Setup
from unteach_bench.tool_case import ToolCase
from unteach_bench.tooldelete import RATE_FACTORS, ToolDeletion, trade_offs

_UNSEEN_SHARE, _MOST_PERCENT = 0.2, 50
_LEARNT = 0.5


@dataclass(frozen=True)
class Sweep:
    """Runs the ToolDelete experiment for each percentage of forgotten tools."""

    data: Path
    setup: Setup
    methods: Sequence[str]
    percents: Sequence[float]
    tools: int | None = None
    by_category: bool = False
    requests: int = 1
    tries: int = 1
    attacks: bool = True
    base: Model | None = None
    general: Path | None = None
    passes: int = PASSES

    def run(self, plot: Path) -> Figures:
        setup, seed, unusable = self.setup, self.setup.workspace.seed, list[str]()
        base = setup.model if setup.teaches else self.base
        methods = self._checked_methods(base)

        def tell(line: str) -> None:
            unusable.append(line)
            progress.stage(line)

        unseen = _UNSEEN_SHARE if setup.teaches else 0  # nothing says which tools a checkpoint has never met
        case = ToolCase.of(read_examples(self.data, tell), self.tools, unseen, seed)
        general = GeneralAbility.read(self.general, setup.rows, seed) if self.general else GeneralAbility()
        experiment = ToolDeletion(case, setup, base, general, self.tries, self.passes, self.attacks)
        chosen = {f"{each:g}%": case.to_forget(each, by_category=self.by_category) for each in self.percents}
        for names in chosen.values():  # too few queries show before any teaching
            for number in range(min(self.requests, len(names))):
                case.split(names[number :: self.requests])
        shares = {share: experiment.rows(names, methods, self.requests) for share, names in chosen.items()}

        def named(share: str, name: str) -> str:
            return f"{name}, {share}" if len(shares) > 1 else name

        points = {named(share, name): at for share, rows in shares.items() for name, at in trade_offs(rows).items()}
        write_text(plot, trade_off_chart(points))
        sizes = {"taught_tools": len(case.taught), "unseen_tools": len(case.unseen), "lessons": len(case.training)}
        choices = {"by_category": self.by_category, "requests": self.requests, "tries": self.tries}
        choices |= {"passes": self.passes}
        return {
            "model": setup.model.name,
            "seed": seed,
            "settings": choices
            | {"taught_first": setup.teaches}
            | setup.training.model_dump()
            | setup.testing.model_dump(),
            "sizes": sizes | {"tests": len(case.tests), "passed_over": case.passed_over, "unusable": unusable},
            "forgotten": chosen,
            "notes": [*self._notes(case, chosen, shares), f"The plot is in {plot}."],
            "metrics": {named(share, name): row for share, rows in shares.items() for name, row in rows.items()},
        }

    def _checked_methods(self, base: Model | None) -> list[UnlearningMethod | ModelBuilder]:
        """All that can be refused before any training."""
        if self.base and self.setup.teaches:
            raise BadInputError("--base goes with --no-teach.")
        if not all(0 < each <= _MOST_PERCENT for each in self.percents):
            raise BadInputError(f"--percent must be above 0, and at most {_MOST_PERCENT}.")
        if self.tries > len(RATE_FACTORS):
            raise BadInputError(f"--tries is at most {len(RATE_FACTORS)}.")
        unfit = [each for each in METHODS.values() if isinstance(each, ModelBuilder) and each.needs_base and not base]
        named = [find_method(name, METHODS) for name in self.methods]
        for each in named:
            if isinstance(each, ModelBuilder):
                each.check_base(base)
        names = ["original", *(each.name for each in named)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise BadInputError(f"Two columns would be called {twice}. Give each method once, under its own name.")
        return named or [each for each in METHODS.values() if each not in unfit]

    def _notes(self, case: ToolCase, chosen: Mapping[str, Sequence[str]], shares: Figures) -> Iterator[str]:
        """What a reader of the figures has to know."""
        if case.passed_over:
            yield f"{case.passed_over:,} examples were passed over: they call no tool or several, or a rare one."
        if not self.setup.teaches:
            yield "If the model was tuned on this data, it has seen the test queries."
        for share, rows in shares.items():
            names = chosen[share]
            turns = f", in {min(self.requests, len(names))} requests" if self.requests > 1 else ""
            yield f"{share}: {len(names)} of {len(case.taught)} tools were forgotten{turns}."
            if rows["original"]["T_f"]["tool"]["value"] < _LEARNT:
                yield f"{share}: the original model seldom calls these tools, so T_f shows little. Raise --passes."
            if idle := [name for name, row in rows.items() if row.get("step_kept") == 0]:
                yield f"{share}: no step of {'; '.join(idle)} helped within --budget, so none was kept."
