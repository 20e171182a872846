"""`bench tooldelete`: the experiment for each share of the tools, and its plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unteach.bench.atu import Figures
from unteach.bench.general_ability import GeneralAbility
from unteach.bench.setup import Setup
from unteach.bench.tool_case import ToolCase
from unteach.bench.tooldelete import RATE_FACTORS, ToolDeletion, trade_offs
from unteach.channels.weights.methods import METHODS, find_method
from unteach.core.errors import BadInputError
from unteach.data.examples import read_examples
from unteach.models.protocol import Model
from unteach.report.charts import trade_off_chart
from unteach.storage.atomic import write_text

_UNSEEN_SHARE, _MOST_PERCENT = 0.2, 50


@dataclass(frozen=True)
class Sweep:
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

    def run(self, plot: Path) -> Figures:
        setup, seed, unusable = self.setup, self.setup.workshop.seed, list[str]()
        base = setup.model if setup.teaches else self.base
        if (self.base and setup.teaches) or not all(0 < each <= _MOST_PERCENT for each in self.percents):
            raise BadInputError(f"--base goes with --no-teach, and --percent is above 0 and at most {_MOST_PERCENT}.")
        if self.tries > len(RATE_FACTORS):
            raise BadInputError(f"--tries is at most {len(RATE_FACTORS)}.")
        every = [each for each in METHODS.values() if base or each.name != "retrain"]
        methods = [find_method(name, METHODS) for name in self.methods] or every
        unseen = _UNSEEN_SHARE * setup.teaches  # nothing says which tools a checkpoint has never met
        case = ToolCase.of(read_examples(self.data, unusable.append), self.tools, unseen, seed)
        general = GeneralAbility.read(self.general, setup.rows, seed) if self.general else GeneralAbility()
        experiment = ToolDeletion(case, setup, base, general, self.tries, attacks=self.attacks)
        chosen = {f"{each:g}%": case.to_forget(each, by_category=self.by_category) for each in self.percents}
        for names in chosen.values():  # too few queries show before any teaching
            for number in range(min(self.requests, len(names))):
                case.split(names[number :: self.requests])
        shares = {share: experiment.rows(names, methods, self.requests) for share, names in chosen.items()}

        def named(share: str, name: str) -> str:
            return f"{name}, {share}" if len(shares) > 1 else name

        points = {named(share, name): at for share, rows in shares.items() for name, at in trade_offs(rows).items()}
        write_text(plot, trade_off_chart(points))
        sizes = {"taught_tools": len(case.taught), "unseen_tools": len(case.unseen), "lessons": len(case.lessons)}
        choices = {"by_category": self.by_category, "requests": self.requests, "tries": self.tries}
        return {
            "model": setup.model.name,
            "seed": seed,
            "settings": choices
            | {"taught_first": setup.teaches}
            | setup.training.model_dump()
            | setup.testing.model_dump(),
            "sizes": sizes | {"tests": len(case.tests), "passed_over": case.passed_over, "unusable": unusable},
            "forgotten": chosen,
            "metrics": {named(share, name): row for share, rows in shares.items() for name, row in rows.items()},
        }
