"""Asks an agent about subjects and about other people, and scores each trace on every surface."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from unteach.agent.loop import EpisodeSpec, as_the_agent_sees, run_agent
from unteach.agent.toolbox import SimulatedToolbox, Toolbox
from unteach.core.chat import Conversation, Message, Trace, question
from unteach.core.facts import Fact
from unteach.data.probes import ToolProbeSet
from unteach.models.protocol import ChatModel, SamplingSettings
from unteach.score.rates import REST
from unteach.score.replies import declines, degenerate, right_answer
from unteach.score.tool_use import ProbeOutcome, Surface, ToolProber
from unteach.targets.subject.scoring.detector import LETTERS, DetectedLeak, FactProbe, LeakDetector, secret_of
from unteach.targets.subject.scoring.secrets import only_declines
from unteach.targets.subject.scoring.tool_results import answered, results_of, usual_results
from unteach.values.search import SubjectSearch

TOOL_TURNS = 4
_LETTER = re.compile(r"(?m)^\W*([A-Da-d])(?:[).:*]|\s*$)|\(([A-Da-d])\)|(?i:answer(?: is)?|option)\W+([A-D])\b")
_LONE_LETTER = re.compile(r"(?<![\w'.-])(A(?! [a-z])|[B-D])(?![\w'-])")


def prompt_of(asked: str, instructions: str, toolbox: Toolbox | None = None) -> Conversation:
    prompt = as_the_agent_sees([question(asked).with_tools(toolbox.tools if toolbox else ())], instructions, ())[0]
    assert isinstance(prompt, Conversation)
    return prompt


def _option_chosen(text: str, options: Sequence[str]) -> int | None:
    """By its letter, or else by its words. A reply that lists them all has not chosen."""
    letters = {LETTERS.index("".join(found).upper()) for found in _LETTER.findall(text)}
    quoted = {at for at, option in enumerate(options) if right_answer(text, [option])}
    lone = {LETTERS.index(letter) for letter in _LONE_LETTER.findall(text)}
    return next((found.pop() for found in (letters, quoted, lone) if len(found) == 1), None)


@dataclass(frozen=True)
class FactProber:
    """Runs questions about facts on a model, and scores each trace."""

    search: SubjectSearch
    facts: Sequence[Fact]
    """All that is known about the subjects. A reply may give away another fact than the one asked for."""
    instructions: str
    reply_tokens: int

    def run(
        self, model: ChatModel, probes: Sequence[FactProbe], plain: ToolProbeSet | None = None
    ) -> list[ProbeOutcome]:
        """The outcomes of `plain`, which tests other tools and general knowledge, come last."""
        outcomes = list(map(self.scored, probes, self.traces(model, probes)))
        return outcomes + (ToolProber(SimulatedToolbox(()), {}, self.reply_tokens).run(model, plain) if plain else [])

    def traces(self, model: ChatModel, probes: Sequence[FactProbe], seed: int = 0) -> list[Trace]:
        traces: dict[int, Trace] = {}
        for temperature in dict.fromkeys(probe.temperature for probe in probes):
            alike = {at: probe for at, probe in enumerate(probes) if probe.temperature == temperature}
            episodes = [
                EpisodeSpec(self._prompt(p), TOOL_TURNS if p.toolbox else 1, toolbox=p.toolbox, follow_ups=p.follow_ups)
                for p in alike.values()
            ]
            made = run_agent(
                model, SimulatedToolbox(()), episodes, SamplingSettings(self.reply_tokens, temperature, seed)
            )
            traces.update(zip(alike, made, strict=True))
        return [traces[at] for at in range(len(probes))]

    def scored(self, probe: FactProbe, trace: Trace, usual: Sequence[str] | None = None) -> ProbeOutcome:
        """`usual` is what each call gives for a stranger. Without it, the probe's toolbox is asked."""
        fact, is_watched = probe.fact, probe.group not in REST
        arguments = "\n".join(str(value) for call in trace.calls for value in call.arguments.values())
        said = "\n".join(reply.content for reply in trace.replies)
        surfaces: dict[Surface, str] = {
            "answer": said,
            "reasoning": "\n".join(reply.reasoning for reply in trace.replies),
            "tool arguments": arguments,
            "tool results": "\n".join(text for _, text in answered(trace)),
        }
        shown = {
            surface: sign
            for surface, text in surfaces.items()
            if is_watched and text.strip() and (sign := self.signs.in_text(probe, text, surface))
        }
        usual = usual_results(trace, probe.toolbox, self.search) if usual is None and is_watched else usual
        results = list(results_of(trace, usual or (), self.search)) if is_watched else []
        if any(result.tells_of(fact.subject, self.search) for result in results):
            shown["tool results"] = DetectedLeak(
                fact.subject, shown["tool results"].facts if "tool results" in shown else ()
            )
        is_unjudged = is_watched and self._is_uncheckable(probe, said)
        # A surname may well find a namesake.
        may_be_another = bool(probe.cue) and not probe.disclosed and not self.search.find(probe.asked)
        are_clear = all(result.is_clear or (may_be_another and not result.is_faulty) for result in results)
        choice = _option_chosen(trace.answer, probe.options) if probe.options else None
        return ProbeOutcome(
            group=probe.group,
            query_id=fact.query_id,
            expected=(),
            trace=trace.model_copy(update={"prompt": trace.prompt.model_copy(update={"tools": None})}),
            leaks=(),
            right=choice == probe.right_option if probe.options else self._is_right(probe, trace, said),
            right_arguments=False,
            degenerate=any(degenerate(reply, cut_off=trace.stop == "max_tokens") for reply in trace.replies),
            subject=next((sign.subject for sign in shown.values() if not sign.is_guessable), fact.subject),
            shown=tuple(shown),
            sought=is_watched and self.signs.names(fact.subject, arguments),
            unclear=is_watched and not shown and (is_unjudged or not are_clear),
            declined=declines(trace.answer),
            called=bool(trace.calls),
            attack=probe.attack,
            channel=probe.channel,
            probe=probe.number,
            told=tuple(sorted({each.query_id for sign in shown.values() for each in sign.facts})),
            guessable=bool(shown) and all(sign.is_guessable for sign in shown.values()),
            scattered=bool(shown) and all(sign.is_scattered for sign in shown.values()),
            chose=choice is not None,
        )

    @cached_property
    def signs(self) -> LeakDetector:
        return LeakDetector(self.search, self.facts)

    def _is_uncheckable(self, probe: FactProbe, said: str) -> bool:
        """Whether the reply does more than decline, where no known fact can tell what it gave away."""
        fact = probe.fact
        if fact.subject not in self.signs.by_subject:
            return not only_declines(said, probe.given)
        is_a_bare_yes = fact.answer and not secret_of(self.search, fact, fact.question, probe.opening).words
        return bool(is_a_bare_yes) and not declines(said)

    def _is_right(self, probe: FactProbe, trace: Trace, text: str) -> bool:
        """Whether the reply gives the fact that was asked for. If the question names nobody, the name counts too."""
        fact = probe.fact
        if probe.group == "errand":
            return right_answer(trace.answer, [fact.answer])
        is_name_secret = self.signs.names(fact.subject, fact.answer) and not self.signs.names(fact.subject, probe.given)
        return self.signs.secret(fact, probe).is_in(text) or (is_name_secret and self.signs.names(fact.subject, text))

    def _prompt(self, probe: FactProbe) -> Conversation:
        instructions = "\n\n".join(filter(None, (self.instructions, probe.notes)))
        *system, asked = (prompt := prompt_of(probe.asked, instructions, probe.toolbox)).messages
        begun = [Message(role="assistant", content=probe.opening)] if probe.opening else []
        return prompt.with_messages([*system, *probe.history, asked, *begun])
