"""Decides whether a job on subjects reaches the model, and sets that part up."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.file import Agent
from unteach.agent.sources import open_toolbox
from unteach.channels.protocol import Channel
from unteach.channels.weights.subject.questions import Questions
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_METHOD, DEFAULT_SUBJECT_METHOD, Testing, Training
from unteach.core.target import Subject
from unteach.ledger.requests import Request
from unteach.models.provenance import provenance_of
from unteach.pipeline.models import model_of, new_folder, trainable
from unteach.pipeline.subject_knowledge import PathLike, dossier_of, read_given, requests_in_force
from unteach.pipeline.subject_model import ModelSide


@dataclass(frozen=True)
class ModelRun:
    subjects: Sequence[Subject]
    agent: Agent
    home: Path
    testing: Testing
    seed: int
    files: tuple[PathLike | None, PathLike | None, PathLike | None]
    """The data, what to retain, and the probes."""

    def obstacle(self) -> str | None:
        """Why the weights cannot be trained, if they cannot."""
        if any(subject.only_owned for subject in self.subjects):
            return "--only-owned removes nothing but owned records."
        try:
            model = trainable(self.agent)
            from unteach.models.local import load_config

            load_config(model)
        except BadInputError as error:
            return "Its weights are on a server." if self.agent.model and self.agent.model.url else str(error)
        return None

    @contextmanager
    def forgetting(
        self, method: str | None, training: Training, out: PathLike | None, keep_probes: bool
    ) -> Iterator[ModelSide]:
        model = trainable(self.agent)
        if any(subject.only_owned for subject in self.subjects):
            raise BadInputError("--only-owned removes nothing but owned records, so it cannot train a model.")
        from unteach.channels.weights.methods import SUBJECT_METHODS, find_method
        from unteach.channels.weights.subject.channel import SubjectWeights
        from unteach.models.local import load_config

        chosen = find_method(
            DEFAULT_SUBJECT_METHOD if method in (None, DEFAULT_METHOD) else str(method), SUBJECT_METHODS
        )
        for helper in (self.agent.writer, self.agent.judge):
            if helper and not helper.url:
                load_config(helper)

        def weights(questions: Questions, requests: Sequence[str]) -> Channel:
            judge, count = self.agent.judge, len(self.subjects)
            return SubjectWeights(model, chosen, training, self.testing, judge, questions, count, requests)

        with self._side() as side:
            side.weights, side.out, side.keeps_probes = (
                weights,
                new_folder(out or _free_name(model.name), model),
                keep_probes,
            )
            side.settings = {"method": chosen.name} | training.model_dump()
            yield side

    @contextmanager
    def auditing(self, earlier: Agent | None) -> Iterator[ModelSide | None]:
        """None if there is nothing to ask the model."""
        is_asked = any(self.files) or earlier is not None
        if not is_asked and not (self.agent.model and any(dossier_of(self.home, r) for r in self._requests()[0])):
            yield None
            return
        for each in filter(None, (self.agent, earlier)):
            model_of(each)
        with self._side() as side:
            if not side.has_probes:
                raise BadInputError("No probes were kept for this subject. Give what the model knew with --data.")
            yield side

    def _requests(self) -> tuple[list[Request | None], list[Request]]:
        """The subjects' own, and the others that this model has served."""
        in_force, served = requests_in_force(self.home), provenance_of(self.agent.model).forgotten_subjects
        by_target = {request.target: request for request in in_force}
        earlier = [request for request in in_force if request.id in served and request.target not in self.subjects]
        return [by_target.get(subject) for subject in self.subjects], earlier

    @contextmanager
    def _side(self) -> Iterator[ModelSide]:
        own, earlier = self._requests()
        with open_toolbox(self.agent) as toolbox:
            given = read_given(self.subjects, [request.target for request in earlier], self.agent, toolbox, *self.files)
            yield ModelSide(self.subjects, own, earlier, self.agent, toolbox, given, self.testing, self.seed, self.home)


def _free_name(model_name: str) -> str:
    """Never made of the subject's name."""
    stem = f"{Path(model_name).resolve().name.partition('-unlearned')[0]}-unlearned"
    return next(name for n in itertools.count(1) if not Path(name := stem if n == 1 else f"{stem}-{n}").exists())
