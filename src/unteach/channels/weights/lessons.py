"""Turns a split into the batches of a ToolDelete run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from unteach.channels.weights.methods.protocol import Contrast, Method
from unteach.channels.weights.rehearsal import Rehearsal, rehearsed_per_step
from unteach.core.chat import Conversation, Example, Message, Passage
from unteach.core.record import digest
from unteach.core.settings import Training
from unteach.data.probes import Probe, first_calls, withdrawing
from unteach.data.split import ToolSplit
from unteach.models.renderer import Renderer
from unteach.train.losses import Term
from unteach.train.order import Order

# A single call fails the audit, while a few wrong retained replies do not, so a doubtful query should get no call.
_FORGET_WEIGHT = 4.0
_EPOCHS = 6
_STEP_RANGE = (60, 1000)


def prefix_of(example: Example) -> tuple[str, ...]:
    """Equal for examples that show the same tools."""
    return () if isinstance(example, Passage) else tuple(tool.name for tool in example.tools or ())


def prompt_key(prompt: Conversation) -> str:
    return digest(prompt.messages)


@dataclass(frozen=True)
class Schedule:
    """Which examples each step draws: about two retained for each forgotten one, and a few rehearsed."""

    forget: list[list[int]]
    retain: list[list[int]]

    @classmethod
    def of(cls, split: ToolSplit, training: Training, seed: int) -> "Schedule":
        forgotten, rehearsed = max(training.batch_size // 4, 1), rehearsed_per_step(training)
        retained = max(training.batch_size - forgotten - rehearsed, 1)
        fewest, most = _STEP_RANGE
        count = training.max_steps or min(max(math.ceil(_EPOCHS * len(split.forget) / forgotten), fewest), most)
        forget = Order([prefix_of(probe.prompt) for probe in split.forget], seed)
        retain = Order([prefix_of(example) for example in split.retain], seed)
        steps = range(1, count + 1)
        return cls([forget.at(s, forgotten) for s in steps], [retain.at(s, retained) for s in steps])

    def prompts_to_contrast(self, split: ToolSplit, method: Method) -> list[Conversation]:
        probes = [split.forget[index] for index in sorted({index for step in self.forget for index in step})]
        if method.contrasts_retained:
            retained = [split.retain[index] for index in sorted({index for step in self.retain for index in step})]
            probes += [probe for example in retained if (probe := _first_call(example))]
        return [probe.prompt for probe in probes]


@dataclass(frozen=True)
class Lessons:
    """Odd steps offer the forgotten tools and even steps withdraw them, since users will run the model both ways."""

    split: ToolSplit
    schedule: Schedule
    method: Method
    renderer: Renderer
    tool_free: Mapping[str, str]
    rehearsal: Rehearsal

    def batch(self, step: int) -> list[Term]:
        offered = step % 2 == 1
        terms = [self._forget(self.split.forget[index], offered) for index in self.schedule.forget[step - 1]]
        terms += [self._retain(self.split.retain[index], offered) for index in self.schedule.retain[step - 1]]
        return terms + self.rehearsal.at(step)

    def _forget(self, probe: Probe, offered: bool) -> Term:
        forgotten = self.split.forgotten
        prompt = probe.offering(forgotten) if offered else withdrawing(probe.prompt, forgotten)
        return replace(self.method.forget(self._contrast(prompt, probe.reply)), weight=_FORGET_WEIGHT)

    def _retain(self, example: Example, offered: bool) -> Term:
        if not offered and isinstance(example, Conversation):
            example = withdrawing(example, self.split.forgotten)
        probe = _first_call(example) if self.method.contrasts_retained else None
        return self.method.retain(
            self.renderer.encode(example), self._contrast(probe.prompt, probe.reply) if probe else None
        )

    def _contrast(self, prompt: Conversation, call: Message) -> Contrast:
        tool_free = Message(role="assistant", content=self.tool_free[prompt_key(prompt)])
        return Contrast(*(self.renderer.encode_last(prompt.followed_by(reply)) for reply in (call, tool_free)))


def _first_call(example: Example) -> Probe | None:
    probes = first_calls(example, example.called) if isinstance(example, Conversation) else []
    return probes[0] if probes and probes[0].reply.learn else None
