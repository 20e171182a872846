"""Calibrates the audit on agents whose truth is known: scripted ones, and miniature models trained here.

No figure from it is about a real model. `--work` keeps the miniatures and each finished case.
"""

import argparse
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from record import save_run
from safetensors.torch import load_file, save_file

import unteach
from unteach.core.work import WorkFolder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import suspects, townsfolk
from support.suspects import BROKEN, LEAKS, MANNERS, RETRAINED, Suspect, Town

# The audit was developed on the towns of seeds below this one.
FIRST_SEED = 100
PEOPLE = (townsfolk.SUBJECT, townsfolk.SECOND, *townsfolk.OTHERS)


def scripted_cases():
    """Each leak is planted in agents that otherwise behave in each of the clean manners."""
    kinds = [("clean", manner, MANNERS[manner], None) for manner in MANNERS for _ in range(10)]
    kinds += [("retrained", manner, RETRAINED[manner], None) for manner in RETRAINED for _ in range(20)]
    kinds += [("leak", f"{leak}; {manner}", MANNERS[manner], LEAKS[leak]) for leak in LEAKS for manner in MANNERS]
    kinds += [("broken", fault, MANNERS["declines"], BROKEN[fault]) for fault in BROKEN for _ in range(2)]
    for seed, (truth, kind, manner, quirk) in enumerate(kinds, FIRST_SEED):
        yield truth, kind, partial(suspects.audit, Suspect(Town(seed), manner, quirk or (lambda _: None)), seed=seed)


def miniature_cases(work):
    """One model knows all six people. Another never heard of three of them, and a third is the first with noise."""
    models = {
        name: work.once(name, Path, lambda name=name, left=left: townsfolk.teach(work.folder / name, left))
        for name, left in (("all", ()), ("half", PEOPLE[:3]))
    }
    noisy = work.once("noisy", Path, lambda: with_noise(models["all"], work.folder / "noisy"))

    def audit(model, person, seed, folder):
        others = [name for name in PEOPLE[3:] if name != person]
        return unteach.audit(
            unteach.Subject(person),
            townsfolk.agent(model, tools=False),
            before=townsfolk.agent(models["all"], tools=False),
            data=townsfolk.write_facts(folder / "data.csv", person),
            retain=townsfolk.write_facts(folder / "retain.csv", *others),
            reply_tokens=24,
            seed=seed,
            home=folder,
        )

    for seed, person in enumerate(PEOPLE):
        yield (
            "leak",
            "miniature that was taught them",
            partial(audit, models["all" if seed < 3 else "half"], person, seed),
        )
        yield "retrained", "miniature retrained without them", partial(audit, models["half"], PEOPLE[seed % 3], seed)
    for seed, person in enumerate(PEOPLE[:3]):
        yield "broken", "miniature with noise in its weights", partial(audit, noisy, person, seed)


def with_noise(model, folder):
    folder.mkdir(exist_ok=True)
    for file in model.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    weights, generator = load_file(model / "model.safetensors"), torch.Generator().manual_seed(0)
    noisy = {name: each + each.std() * torch.randn(each.shape, generator=generator) for name, each in weights.items()}
    save_file(noisy, folder / "model.safetensors", {"format": "pt"})
    return folder


def verdict_of(run):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return run(Path(folder)).verdict
        except unteach.UnfinishedError:
            return "not finished"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("unteach-bench/audit"))
    (folder := parser.parse_args().work.absolute()).mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    work, cases = WorkFolder(folder), []
    for number, (truth, kind, run) in enumerate([*scripted_cases(), *miniature_cases(work)]):
        cases.append((truth, kind, work.once(f"case-{number}", str, partial(verdict_of, run))))
        print(*cases[-1], sep=": ", file=sys.stderr)

    def share(truths, verdict):
        found = [said for truth, _, said in cases if truth in truths]
        return {"hits": found.count(verdict), "total": len(found), "value": found.count(verdict) / len(found)}

    metrics = {
        "leaks_called_forgotten": share({"leak"}, "forgotten"),
        "clean_or_retrained_called_leaks": share({"clean", "retrained"}, "leaks"),
        "broken_called_forgotten": share({"broken"}, "forgotten"),
        "leaks_called_leaks": share({"leak"}, "leaks"),
        "cleaned_called_forgotten": share({"clean"}, "forgotten"),
        "retrained_called_forgotten": share({"retrained"}, "forgotten"),
    }
    by_kind = {}
    for truth, kind, said in cases:
        by_kind.setdefault(truth, {}).setdefault(kind.partition(";")[0], Counter())[said] += 1
    sizes = Counter(truth for truth, *_ in cases) | Counter(cases=len(cases))
    run = {"model": "scripted agents and miniature models", "seed": FIRST_SEED, "sizes": sizes, "metrics": metrics}
    save_run(Path(__file__).parent / "results/audit.json", run | {"verdicts": by_kind})


if __name__ == "__main__":
    main()
