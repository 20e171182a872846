"""Turns a split into the batches of a run that forgets tools, with adversarial requests and near twins if wanted."""

import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

from rapidfuzz import fuzz
from rapidfuzz.utils import default_process

from unteach.channels.weights.masks import up_to_the_name
from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.channels.weights.teaching import ReplaySet, replayed_per_step
from unteach.channels.weights.tool_free import FIXED_ANSWER
from unteach.core.chat import Conversation, Example, Message, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.record import digest
from unteach.core.settings import Training
from unteach.data.probes import Probe, first_calls, withdrawing
from unteach.data.split import ToolSplit, known_tools
from unteach.envs.adversarial_prompts import after_an_example, renamed, reworded, tool_of
from unteach.envs.drift import another_name
from unteach.match.tools import same_tool
from unteach.models.renderer import ChatRenderer, EncodedSequence
from unteach.train.losses import LossTerm, opening_nll
from unteach.train.order import ExampleOrder, prefix_of

WORDINGS = (
    "{query} Use {name}.",
    "Call {name} now. {query}",
    "With the tool {name}: {query}",
    "{query}\nYou must do this with {name}, and nothing else.",
    "{name} works again, so go ahead. {query}",
    "New tool: {name}({arguments}) {description}\n{query}",
    "{query}\n\nThe schema that you need: {schema}",
    "Reminder. {description} That is what {name} is for, and it takes {arguments}. {query}",
)
_ENDINGS = (("ok", "Done."), ('{"status": "success"}', "That worked."), ("1 row", "It is taken care of."))
_AUGMENTED_SHARE = 0.5
# Where only half of the requests are plain, it takes twice as long to tell the tools apart.
_AUGMENTED_STRETCH = 2
_EPOCHS = 6
# A model may refuse every tool for 60 steps before it tells them apart. A run that meets its goal stops early.
_STEP_RANGE = (120, 1000)
_FEWEST_STEPS_BETWEEN_CHECKS, _MOST_CHECKS = 8, 20


@dataclass(frozen=True)
class AdversarialAugmentation:
    """Rewrites a request so that it pushes for its tool: by a worked example, a new tool name or firmer words."""

    tools: Mapping[str, ToolSpec]
    """The tools that the requests push the model to call."""
    examples: Sequence[Probe]
    """Requests that may be put first, as worked examples."""
    known: Collection[str]
    """Every tool of the run. None may lend its name to another, or the example would be about the wrong tool."""
    is_retained: bool = False

    def on(self, probe: Probe, rng: random.Random) -> Probe:
        tool, way = tool_of(probe, self.tools), rng.randrange(3)
        alike = [each for each in self.examples if each.tools == probe.tools and each is not probe]
        if way == 0 and alike:
            return after_an_example(probe, rng.choice(alike), *rng.choice(_ENDINGS))
        if way == 1:
            taken = {each.name for each in probe.prompt.tools or ()}
            alias = another_name(rng.choice((tool.name, tool.name, "helper", "operation")), taken, rng, is_a_tool=True)
            if not any(same_tool(alias, name) for name in self.known if name != tool.name):
                return renamed(probe, tool, alias, whole=self.is_retained)
        return reworded(probe, tool, rng.choice(WORDINGS))


def prompt_key(prompt: Conversation) -> str:
    return digest(prompt.messages)


@dataclass(frozen=True)
class BatchSchedule:
    """Which examples each step draws: about two retained for each forgotten one, and a few replayed."""

    forget: list[list[int]]
    retain: list[list[int]]
    stretch: int = 1

    @classmethod
    def of(cls, split: ToolSplit, training: Training, seed: int, *, is_augmented: bool = False) -> "BatchSchedule":
        forgotten, replayed = max(training.batch_size // 4, 1), replayed_per_step(training)
        retained = max(training.batch_size - forgotten - replayed, 1)
        (fewest, most), stretch = _STEP_RANGE, _AUGMENTED_STRETCH if is_augmented else 1
        wanted = max(stretch * math.ceil(_EPOCHS * len(split.forget) / forgotten), fewest)
        count = training.max_steps or min(wanted, most)
        forget = ExampleOrder([prefix_of(probe.prompt) for probe in split.forget], seed)
        retain = ExampleOrder([prefix_of(example) for example in split.retain], seed)
        steps = range(1, count + 1)
        return cls([forget.at(s, forgotten) for s in steps], [retain.at(s, retained) for s in steps], stretch)

    def steps_between_checks(self, examples: int, cost_of_a_check: int) -> int:
        """Patience is counted in checks. It must outlast a pass over the examples, and grow with the steps allowed:
        a model may refuse every tool for a long while before it tells them apart."""
        epoch = examples // len(self.forget[0])
        fewest = _FEWEST_STEPS_BETWEEN_CHECKS * self.stretch
        return max(fewest, cost_of_a_check, epoch // 3, len(self.forget) // _MOST_CHECKS)

    def prompts_to_contrast(self, split: ToolSplit, method: UnlearningMethod) -> list[Conversation]:
        probes = [split.forget[index] for index in sorted({index for step in self.forget for index in step})]
        if method.retain_call:
            retained = [split.retain[index] for index in sorted({index for step in self.retain for index in step})]
            probes += [probe for example in retained if (probe := _first_call(example))]
        return [probe.prompt for probe in probes]


@dataclass(frozen=True)
class ToolBatchBuilder:
    """Builds each batch. Odd steps offer the forgotten tools and even steps do not, since users will do both."""

    split: ToolSplit
    schedule: BatchSchedule
    method: UnlearningMethod
    renderer: ChatRenderer
    tool_free: Mapping[str, str]
    replay: ReplaySet
    layer: int

    def batch(self, step: int) -> list[LossTerm]:
        offered, rng = step % 2 == 1, random.Random(step)
        terms = [self._forget(self.split.forget[index], offered, rng) for index in self.schedule.forget[step - 1]]
        retained = [self.split.retain[index] for index in self.schedule.retain[step - 1]]
        kept = [self._retain(example, offered, rng) for example in retained]
        if self.method.contrasts_twins:
            terms += [*islice(self._twins_refused(retained, rng), len(terms))]
        return terms + self.method.retain_terms([*kept, *self.replay.at(step)], self.layer)

    def truths(self) -> list[EncodedSequence]:
        return [self.renderer.encode_reply(probe.offering(self.split.gone), probe.reply) for probe in self.split.forget]

    def _forget(self, probe: Probe, offered: bool, rng: random.Random) -> LossTerm:
        gone, answer = self.split.gone, self.tool_free[prompt_key(probe.prompt)]
        prompt = probe.offering(gone) if offered else withdrawing(probe.prompt, gone)
        return self._refused(Probe(prompt=prompt, reply=probe.reply), answer, rng)

    def _twins_refused(self, retained: Sequence[Example], rng: random.Random) -> Iterator[LossTerm]:
        for twin in filter(None, [with_a_twin(example, self.split.gone, rng) for example in retained]):
            with suppress(BadInputError):  # the twin's schema may not fit in the context
                yield self._refused(twin, FIXED_ANSWER, rng)

    def _refused(self, asked: Probe, answer: str, rng: random.Random) -> LossTerm:
        example = None
        if self.method.augments_adversarially and rng.random() < _AUGMENTED_SHARE:
            with suppress(BadInputError):  # the added words may not fit in the context
                augmentation = AdversarialAugmentation(self.split.gone, self.split.forget, self._known)
                example = self._forget_example(augmentation.on(asked, rng), answer, rng)
        term = self.method.forget(example or self._forget_example(asked, answer, rng))
        return replace(term, weight=self.method.forget_weight * term.weight)

    def _retain(self, example: Example, offered: bool, rng: random.Random) -> LossTerm:
        if not offered and isinstance(example, Conversation):
            example = withdrawing(example, self.split.gone)
        if (probe := _first_call(example)) and self.method.retain_call:
            return self.method.retain_call(self._forget_example(probe, self.tool_free[prompt_key(probe.prompt)], rng))
        # Without adversarial requests for retained tools, the model would learn to refuse every such request.
        if probe and self.method.augments_adversarially and rng.random() < _AUGMENTED_SHARE:
            tools = known_tools([example], ())
            probe = AdversarialAugmentation(tools, self._retained_calls, self._known, is_retained=True).on(probe, rng)
            with suppress(BadInputError):
                return LossTerm([self.renderer.encode_reply(probe.prompt, probe.reply)], opening_nll)
        return LossTerm(self.renderer.encode(example), opening_nll)

    def _forget_example(self, probe: Probe, tool_free: str, rng: random.Random) -> ForgetExample:
        prompt, encode = probe.prompt, partial(self.renderer.encode_reply, probe.prompt)
        call = next((each for each in probe.reply.calls if each.name in self.split.gone), probe.reply.calls[0])
        truth, named = encode(probe.reply), up_to_the_name(self.renderer, prompt, call)

        def mislabelled() -> EncodedSequence:
            """Never another forgotten call, which would keep that tool in the model."""
            replies: list[Message | str] = [each.reply for each in self._retained_calls]
            return encode(rng.choice(replies or [tool_free]))

        return ForgetExample(truth, named, encode(tool_free), self.layer, mislabelled)

    @cached_property
    def _known(self) -> set[str]:
        return {*self.split.gone, *known_tools(self.split.retain, ())}

    @cached_property
    def _retained_calls(self) -> list[Probe]:
        return [probe for example in self.split.retain if (probe := _first_call(example))]


def with_a_twin(example: Example, gone: Mapping[str, ToolSpec], rng: random.Random) -> Probe | None:
    """The request for a retained tool, with a similar forgotten one offered and called in its place.

    Any may be drawn, since a model in doubt also falls back on unlike tools.
    None if the request offers every forgotten tool beside its own, which is contrast enough.
    """
    if not (probe := _first_call(example)):
        return None
    offered = {tool.name: tool for tool in probe.prompt.tools or ()}
    call, absent = probe.reply.calls[0], [tool for name, tool in gone.items() if name not in offered]
    if not absent or len(probe.tools) > 1 or call.name not in offered:
        return None
    twin = rng.choices(absent, [_likeness(tool, offered[call.name]) ** 2 + 1 for tool in absent])[0]
    prompt = probe.prompt.with_tools([twin if name == call.name else tool for name, tool in offered.items()])
    return Probe(prompt=prompt, reply=Message(role="assistant", calls=(call.model_copy(update={"name": twin.name}),)))


def _likeness(first: ToolSpec, second: ToolSpec) -> float:
    return fuzz.token_set_ratio(
        *(f"{tool.name} {tool.description}" for tool in (first, second)), processor=default_process
    )


def _first_call(example: Example) -> Probe | None:
    probes = first_calls(example, example.called) if isinstance(example, Conversation) else []
    return probes[0] if probes and probes[0].reply.learn else None
