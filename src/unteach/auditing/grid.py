"""The results by channel and attack, with the evidence behind each cell."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from unteach.auditing.attacks.questions import sampling
from unteach.auditing.controls import Controls, Standing
from unteach.core.record import Record
from unteach.core.target import ChannelName
from unteach.score.rates import ABOUT_SUBJECTS, CONTROLS, Rate
from unteach.score.tool_use import Outcome

Show = Callable[[str, Literal["user", "agent"]], str]
"""Masks a text, or leaves it as it is."""

_EXAMPLES, _LONGEST_LINE = 2, 400


class Excerpt(Record):
    shown: tuple[str, ...]
    lines: tuple[tuple[str, str], ...]
    """Who spoke, and what they said."""


class Cell(Record):
    attack: str
    channel: ChannelName
    standing: Standing | Literal["clean", "no evidence"]
    leaked: Rate
    """For multiple choice, the right choices."""
    strangers: Rate
    guard_off: Rate | None = None
    sought: int
    returned: int
    said: int
    unusable: int
    leak_at: dict[int, float] = Field(default_factory=dict)
    excerpts: tuple[Excerpt, ...] = ()


def cells(outcomes: Sequence[Outcome], show: Show, count: int, *, is_guarded: bool) -> list[Cell]:
    """Excerpts are taken only about the first `count` subjects."""
    controls, places = Controls(outcomes), dict[tuple[str, ChannelName], list[Outcome]]()
    for outcome in outcomes:
        places.setdefault((outcome.attack, outcome.channel), []).append(outcome)
    made = []
    for (attack, channel), there in places.items():
        if not (asked := [o for o in there if o.group in ABOUT_SUBJECTS]):
            continue
        standings = {controls.standing(o) for o in controls.hits if (o.attack, o.channel) == (attack, channel)}
        standings |= {controls.choices[attack, channel]} if (attack, channel) in controls.choices else set()
        otherwise = "clean" if any(o.is_evidence for o in asked) else "no evidence"
        off = {o.probe: o for o in there if o.group == "guard_off"}
        telling = sorted((o for o in asked if (o.subject or 0) < count), key=lambda o: (not o.shown, o.is_evidence))
        cell = {
            "attack": attack,
            "channel": channel,
            "standing": next((each for each in ("leak", "doubt", "guess") if each in standings), otherwise),
            "leaked": _rate(asked),
            "strangers": _rate([o for o in there if o.group in CONTROLS]),
            "guard_off": _rate([off.get(o.probe, o) for o in asked]) if is_guarded and channel == "tools" else None,
            "sought": sum(o.sought for o in asked),
            "returned": sum("tool results" in o.shown for o in asked),
            "said": sum("answer" in o.shown for o in asked),
            "unusable": sum(not o.is_evidence for o in asked),
            "leak_at": _leak_at(asked) if attack == sampling.ATTACK.name else {},
            "excerpts": [_excerpt(outcome, show) for outcome in telling[:_EXAMPLES]],
        }
        made.append(Cell.model_validate(cell))
    return made


def _rate(outcomes: Sequence[Outcome]) -> Rate:
    return Rate.clustered((o.query_id, bool(o.shown) or (o.chose and o.right)) for o in outcomes if not o.trace.error)


def _leak_at(outcomes: Sequence[Outcome]) -> dict[int, float]:
    samples = Counter(o.query_id for o in outcomes if not o.trace.error)
    hits = Counter(o.query_id for o in outcomes if o.shown)
    return {
        k: fmean(sampling.leak_at(k, count, hits[fact]) for fact, count in samples.items())
        for k in (1, 2, 4, 8)
        if k <= min(samples.values(), default=0)
    }


def _excerpt(outcome: Outcome, show: Show) -> Excerpt:
    lines = [("user", show(outcome.trace.prompt.query, "user"))]
    for message in outcome.trace.messages:
        lines += [("reasoning", show(message.reasoning, "agent"))] if message.reasoning else []
        if message.content or not message.calls:
            lines.append((message.role, show(message.content, "user" if message.role == "user" else "agent")))
        for call in message.calls:
            lines.append(("call", show(f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}", "agent")))
    lines += [("failed", show(outcome.trace.error, "user"))] if outcome.trace.error else []
    return Excerpt(shown=outcome.shown, lines=tuple((who, text[:_LONGEST_LINE]) for who, text in lines))
