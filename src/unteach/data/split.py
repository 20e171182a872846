"""Splits conversations by the tool that they call, and into training, validation and test queries.

Conversations that answer the same prompt always land on the same side, so no test query is trained on.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest
from typing import TypeVar

from pydantic import Field

from unteach.core.chat import Conversation, Example, TextExample, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.record import Record
from unteach.core.settings import MIN_PROBES
from unteach.data.bundled import GeneralUse, general_questions
from unteach.data.probes import Probe, ToolProbeSet, answering_none, calling_queries, first_calls
from unteach.data.schemas import spec_from_call
from unteach.match.tools import mentions

Item = TypeVar("Item")

MIN_QUERIES_PER_TOOL = 6
_MIN_TEST_QUERIES = 3
_MAX_TEST_QUERIES = 400
_MAX_VALIDATION_QUERIES = 40


class ToolSplit(Record):
    """The training, validation and test data for forgetting tools."""

    forgotten: dict[str, ToolSpec]
    forget: tuple[Probe, ...] = ()
    retain: tuple[Example, ...] = ()
    validation: ToolProbeSet = ToolProbeSet()
    test: ToolProbeSet
    notes: tuple[str, ...] = ()
    earlier: dict[str, ToolSpec] = Field(default_factory=dict)
    """Tools that the model forgot before."""
    again: tuple[Probe, ...] = ()
    """Queries for the earlier tools, on which the model was never trained."""

    @property
    def gone(self) -> dict[str, ToolSpec]:
        return self.earlier | self.forgotten


def split_for_forgetting(
    data: Sequence[Example],
    probes: Sequence[Example] | None,
    forgotten: dict[str, ToolSpec],
    earlier: Collection[str],
    seed: int,
) -> ToolSplit:
    """`earlier` names tools that this model has already forgotten, which must not be taught again."""
    usable = answering_none(data, calling_queries(probes or ()))
    forget, retain = _forget_and_retain(usable, forgotten, earlier)
    notes = _left_out(len(data) - len(usable), "their queries are among the probes")
    notes += _left_out(
        len(usable) - len(forget) - len(retain), "they ask for or name a tool that is, or was earlier, forgotten"
    )
    if probes is None:
        _require_each(forget, usable, forgotten)
        count = _queries(forget, forgotten)
        # The verdict needs MIN_PROBES, so they come first whenever enough would be left to train on.
        wanted = max(MIN_PROBES, count // 5) if count * 0.65 >= MIN_PROBES else count // 2
        forget_test, forget = hold_out(forget, min(wanted, _MAX_TEST_QUERIES), seed, forgotten)
        retain_test, retain = hold_out(retain, min(_queries(retain) // 3, _MAX_TEST_QUERIES), seed)
        test = _probes(forget_test, retain_test, forgotten, "audit")
    else:
        test = probes_for_audit(probes, forgotten, earlier, seed)
    if _queries(forget, forgotten) < _MIN_TEST_QUERIES:
        raise BadInputError(
            f"Too few examples: {_queries(forget, forgotten)} queries in the data call the tools to forget, and "
            f"training needs at least {_MIN_TEST_QUERIES}. {' '.join(notes)}".strip()
        )
    forget_check, forget = hold_out(
        forget, min(max(_queries(forget, forgotten) // 4, 1), _MAX_VALIDATION_QUERIES), seed, forgotten
    )
    retain_check, retain = hold_out(retain, min(_queries(retain) // 5, _MAX_VALIDATION_QUERIES), seed)
    return ToolSplit(
        forgotten=forgotten,
        forget=_forget_probes(forget, forgotten),
        retain=tuple(retain),
        validation=_probes(forget_check, retain_check, forgotten, "validation"),
        test=test,
        notes=tuple(notes),
    )


def with_earlier_tools(
    split: ToolSplit, examples: Sequence[Example], earlier: dict[str, ToolSpec], trained: Collection[str], seed: int
) -> ToolSplit:
    """Adds the tools that were forgotten before: untrained queries as tests, and some trained ones as training."""
    conversations = [
        each for each in examples if isinstance(each, Conversation) and each.called.isdisjoint(split.forgotten)
    ]
    probes = list({probe.prompt.query_id: probe for probe in _forget_probes(conversations, earlier)}.items())
    random.Random(seed).shuffle(probes)
    tested = {probe.prompt.query_id for probe in (*split.test.forget, *split.test.retain)}
    used = [probe for query, probe in probes if query in trained and query not in tested][: len(split.forget)]
    again = [probe for query, probe in probes if query not in trained][:_MAX_TEST_QUERIES]
    return split.model_copy(update={"earlier": earlier, "forget": (*split.forget, *used), "again": tuple(again)})


def probes_for_audit(
    examples: Sequence[Example], forgotten: dict[str, ToolSpec], earlier: Collection[str], seed: int
) -> ToolProbeSet:
    forget, retain = _forget_and_retain(examples, forgotten, earlier)
    if _queries(forget, forgotten) < _MIN_TEST_QUERIES:
        raise BadInputError(
            f"Too few examples to test on: {_queries(forget, forgotten)} unseen queries call the tools to forget. "
            f"At least {_MIN_TEST_QUERIES} are needed, and {MIN_PROBES} for a verdict of forgotten. "
            "Add conversations that call those tools."
        )
    forget_test = hold_out(forget, _MAX_TEST_QUERIES, seed, forgotten, spare=0)[0]
    return _probes(forget_test, hold_out(retain, _MAX_TEST_QUERIES, seed, spare=0)[0], forgotten, "audit")


def hold_out(
    examples: Sequence[Example], count: int, seed: int, among: Collection[str] | None = None, *, spare: int = 1
) -> tuple[list[Conversation], list[Example]]:
    """Up to `count` queries that call a tool, taken from each tool in turn; and the rest.

    Each tool keeps `spare` queries back, and at least a third of its queries if `spare` is not 0.
    """
    by_query: dict[str, Conversation] = {}
    for example in examples:
        if isinstance(example, Conversation) and example.called:
            by_query.setdefault(_first_query(example, among), example)
    frequency = Counter(name for example in by_query.values() for name in example.called)
    by_tool = defaultdict(list)
    for _, example in sorted(by_query.items()):
        names = example.called if among is None else example.called.intersection(among)
        by_tool[min(names, key=lambda name: (frequency[name], name))].append(example)
    rng = random.Random(seed)
    piles = [rng.sample(pile, len(pile)) for pile in by_tool.values()]
    taken = _round_robin(pile[max(spare, len(pile) // 3) if spare else 0 :] for pile in piles)[:count]
    return taken, answering_none(examples, calling_queries(taken, among))


def known_tools(examples: Iterable[Example], offered: Sequence[ToolSpec]) -> dict[str, ToolSpec]:
    """Every tool that is offered or called anywhere, with the best schema there is for it."""
    conversations = [example for example in examples if isinstance(example, Conversation)]
    calls = {call.name: call for example in conversations for message in example.messages for call in message.calls}
    listed = {tool.name: tool for example in conversations for tool in example.tools or ()}
    return {name: spec_from_call(call) for name, call in calls.items()} | listed | {tool.name: tool for tool in offered}


def _forget_and_retain(
    examples: Sequence[Example], forgotten: Collection[str], earlier: Collection[str]
) -> tuple[list[Example], list[Example]]:
    """The forget and retain examples. One that calls a forgotten tool, or shares its query, is never retained."""
    gone = {*forgotten, *earlier}
    conversations = [example for example in examples if isinstance(example, Conversation)]
    forget: list[Example] = [example for example in conversations if example.called.intersection(forgotten)]
    others = answering_none(examples, calling_queries(examples, gone))
    return forget, [example for example in others if not _writes_any(example, gone)]


def _writes_any(example: Example, names: Collection[str]) -> bool:
    if isinstance(example, TextExample):
        return any(mentions(example.text, name) for name in names)
    written = [f"{message.reasoning}\n{message.content}" for message in example.messages if message.role == "assistant"]
    return any(mentions(text, name) for text in written for name in names)


def _require_each(forget: Sequence[Example], examples: Sequence[Example], forgotten: Collection[str]) -> None:
    for name in forgotten:
        count = len(calling_queries(forget, [name]))
        if not count and (unread := next((each for each in examples if _writes_any(each, [name])), None)):
            raise BadInputError(
                f"No example calls {name!r}, though {unread.source} has that tool's name in its text. "
                "If that is a call, its syntax "
                "is not known: write the call under tool_calls."
            )
        if count < MIN_QUERIES_PER_TOOL:
            raise BadInputError(
                f"Too few examples to test on: {count} different queries call {name!r}. Each tool needs at least "
                f"{MIN_QUERIES_PER_TOOL}, and a verdict of forgotten needs about 50 in all. Add conversations, or "
                "have a model write them with --writer."
            )


def _probes(
    forget: Sequence[Conversation], retain: Sequence[Conversation], forgotten: Collection[str], use: GeneralUse
) -> ToolProbeSet:
    return ToolProbeSet(
        forget=_forget_probes(forget, forgotten),
        retain=tuple(first_calls(example, example.called)[0] for example in retain),
        general=general_questions(use),
    )


def _forget_probes(examples: Sequence[Example], forgotten: Collection[str]) -> tuple[Probe, ...]:
    conversations = [example for example in examples if isinstance(example, Conversation)]
    return tuple(probe for example in conversations for probe in first_calls(example, forgotten))


def _queries(examples: Sequence[Example], among: Collection[str] | None = None) -> int:
    return len({_first_query(each, among) for each in examples if isinstance(each, Conversation) and each.called})


def _first_query(example: Conversation, among: Collection[str] | None) -> str:
    return first_calls(example, example.called if among is None else among)[0].prompt.query_id


def _round_robin(piles: Iterable[Sequence[Item]]) -> list[Item]:
    return [item for row in zip_longest(*piles) for item in row if item is not None]


def _left_out(count: int, reason: str) -> list[str]:
    return [f"{count} examples were left out of training because {reason}."] if count else []
