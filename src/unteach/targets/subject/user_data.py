"""Reads and checks what the user gave about the subjects with --data, --retain and --probes."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.loop import as_the_agent_sees
from unteach.core.chat import Conversation, Example, TextExample, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.plural import counted
from unteach.core.target import Subject
from unteach.data.examples import read_examples
from unteach.data.material import SubjectData, material_of, naming_no_subject, text_of
from unteach.models.provenance import provenance_of
from unteach.pipeline.options import AuditOptions, PathLike
from unteach.report.result import some
from unteach.targets.subject.training_set import SplitTrainingSet, split_training_set
from unteach.values.search import SubjectSearch

_FULL_NAME = re.compile(r"(?<=[a-z,] )[A-ZÀ-Þ][a-zß-ÿ]+ [A-ZÀ-Þ][a-zß-ÿ]+")
_FEWEST_ABOUT_ANOTHER = 3
_IDENTIFYING = re.compile(r"(?:\d\W?){6}|\w@\w")
# More than a repair or an audit will draw.
_MOST_REHEARSED = 2_000


@dataclass(frozen=True)
class SuppliedData:
    """What the user gave, and the warnings about it."""

    material: SubjectData
    warnings: tuple[str, ...]
    rest: Sequence[Example] = ()
    """Every example that the model may keep. `material` may hold only a sample of a large training set."""
    is_training_set: bool = False
    doubts: tuple[str, ...] = ()
    """Reasons for `inconclusive`."""


def facts_given(subjects: Sequence[Subject], agent: Agent, options: AuditOptions) -> SubjectData:
    """From --data alone, for an audit that asks no model."""
    return read_given(subjects, (), agent, (), replace(options, retain=None, probes=None)).material


def read_given(
    subjects: Sequence[Subject],
    earlier: Sequence[Subject],
    agent: Agent,
    tools: Sequence[ToolSpec],
    options: AuditOptions,
) -> SuppliedData:
    def read(path: PathLike | None) -> list[Example]:
        return as_the_agent_sees(read_examples(Path(path)), agent.read_instructions(), tools) if path else []

    data, retain, probes = map(read, (options.data, options.retain, options.probes))
    search, instructions = SubjectSearch(subjects), agent.read_instructions()
    split = split_training_set(search, data, instructions) if options.training_set else SplitTrainingSet(theirs=data)
    if data and not split.theirs:
        raise BadInputError(
            f"No example in {options.data} names a subject. If the subject has another name there, give it with "
            "--alias. If the model was never taught about them, leave --data out."
        )
    warnings = [] if options.training_set else list(_of_unnamed(search, data, options.data))
    retain, left_out = _without_the_forgotten(retain, "--retain", earlier, agent)
    rest, also_left_out = _without_the_forgotten(split.rest, "--data", earlier, agent)
    warnings += [*left_out, *also_left_out]
    if near := [e.source for e in retain if isinstance(e, Conversation) and search.possible.find(e.query)]:
        warnings.append(
            f"Part of a subject's name appears in {counted(len(near), 'question')} of --retain (the first: "
            f"{search.mask(near[0])}). Check that each such question is about someone else."
        )
    sample = random.Random(options.seed).sample(rest, min(len(rest), _MOST_REHEARSED))
    others = material_of(search, (), sample)
    material = material_of(search, split.theirs, retain, probes).without_what_is_retained_in(others)
    material = material.joined(others) if sample else material
    if data and not material.forget:
        raise BadInputError(
            f"{options.data} holds no answer and no sentence of four words or more, so nothing to forget. Give --data "
            "questions with answers, or text about the subject."
        )
    doubts = (*_of_doubtful(search, split.doubtful, retain), *_of_calls(search, split.theirs))
    return SuppliedData(material, (*warnings, *doubts), [*retain, *rest], options.training_set, doubts)


def _of_unnamed(search: SubjectSearch, data: Sequence[Example], path: PathLike | None) -> Iterator[str]:
    if not (unnamed := naming_no_subject(search, data)):
        return
    if len(unnamed) == len(data) and len(search.subjects) > 1:
        raise BadInputError(
            f"{path} names none of the subjects, so it is not clear whose facts it holds. Name the "
            "subject in each example, or forget one subject at a time."
        )
    if len(unnamed) == len(data) and _is_about_one_other(data):
        raise BadInputError(
            f"{path} never names the subject, and most of its questions name someone else. If that is another "
            "name of the subject, give it with --alias."
        )
    yield (
        f"{len(unnamed)} of {len(data)} examples to forget name no subject (the first: "
        f"{search.mask(unnamed[0])}). The model will forget these examples too, so check that they are not about "
        "someone else. If this is the whole fine-tuning set, give --training-set."
    )


def _is_about_one_other(examples: Sequence[Example]) -> bool:
    asked = [example.query for example in examples if isinstance(example, Conversation)]
    names = Counter(name for text in asked for name in set(_FULL_NAME.findall(text)))
    return any(count >= _FEWEST_ABOUT_ANOTHER and 2 * count > len(examples) for count in names.values())


def _of_doubtful(search: SubjectSearch, doubtful: Sequence[Example], retain: Sequence[Example]) -> Iterator[str]:
    """An example that is also in --retain has been settled by the user."""
    settled = "\n".join(map(text_of, retain))
    if places := [search.mask(each.source) for each in doubtful if text_of(each) not in settled]:
        yield (
            f"{counted(len(places), 'example')} of the training set may be about the subject or about someone else, "
            f"and so {'was' if len(places) == 1 else 'were'} neither forgotten nor retained: {some(places)}. Give "
            "the name that such an example uses with --alias, copy it to --retain, or edit it to say whom it is about."
        )


def _of_calls(search: SubjectSearch, theirs: Sequence[Example]) -> Iterator[str]:
    """Only what the model says is unlearned and tested, and it may have learnt a number or an address for a call."""

    said = "\n".join(m.content for each in theirs if isinstance(each, Conversation) for m in each.messages)

    def has_one(example: Conversation) -> bool:
        values = (str(v) for message in example.messages for call in message.calls for v in call.arguments.values())
        return any(_IDENTIFYING.search(value) and value not in said for value in values)

    if places := [search.mask(each.source) for each in theirs if isinstance(each, Conversation) and has_one(each)]:
        yield (
            "A number or an email address stands only in a tool call's arguments, which are neither unlearned nor "
            f"tested: {some(places)}. Add it to --data as a question and an answer."
        )


def _without_the_forgotten(
    examples: list[Example], flag: str, earlier: Sequence[Subject], agent: Agent
) -> tuple[list[Example], list[str]]:
    """The examples that would teach nothing forgotten earlier, and a warning for each kind that was left out."""
    search, retired = SubjectSearch(earlier), set(provenance_of(agent.model).forgotten_tools)
    split = (
        split_training_set(search, examples, agent.read_instructions()) if earlier else SplitTrainingSet(rest=examples)
    )
    unnamed = split.rest
    allowed = [each for each in unnamed if isinstance(each, TextExample) or retired.isdisjoint(each.called)]
    warnings = {
        f"Examples in {flag} that name a subject forgotten earlier are left out, so that the model does not relearn "
        "them.": bool(split.theirs or split.doubtful),
        f"Examples in {flag} that call a tool forgotten earlier are left out, so that the model does not relearn the "
        "tool.": len(allowed) < len(unnamed),
    }
    return allowed, [warning for warning, applies in warnings.items() if applies]
