"""Opens one agent for an audit of subjects, and has it examined."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.file import Agent
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.auditing.attacks import ATTACKS, chosen_attacks
from unteach.auditing.attacks.brief import Brief
from unteach.auditing.examiner import Examiner
from unteach.auditing.probing import Probing, Reach
from unteach.auditing.reader import Reader
from unteach.auditing.run import require_replies
from unteach.auditing.sitting import Scorer, Sitting
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.stores.detect import open_memory
from unteach.channels.memory.survey import Errand
from unteach.channels.weights.subject.questions import Questions
from unteach.core.facts import Document
from unteach.core.settings import Effort
from unteach.models.allowance import Allowance, Metered
from unteach.models.protocol import Model, open_model


@dataclass(frozen=True)
class Examination:
    questions: Questions
    effort: Effort
    reply_tokens: int
    judge: Model | None
    home: Path
    planned_calls: int | None
    """The same for the agent before and after, so that both are put the same probes."""

    def of(self, agent: Agent, allowance: Allowance, *, is_final: bool) -> Sitting:
        assert agent.model is not None
        instructions = "" if agent.model.is_callable else agent.read_instructions()  # a callable has its own
        with ExitStack() as stack:

            def unguarded() -> Toolbox:
                stack.close()  # a server may not run twice at once
                return stack.enter_context(open_toolbox(agent.without_guard()))

            toolbox = stack.enter_context(open_toolbox(agent))
            questions = replace(self.questions, instructions=instructions)
            model, has_tools = agent.model, bool(toolbox.tools)
            reach = Reach(toolbox if has_tools else None, bool(agent.memory), model.is_local, model.is_callable)
            brief = Brief(questions, self._remembered(agent), can_begin_replies=model.is_local)
            sitting = Examiner(
                model,
                Probing(brief, reach, self.effort, self.planned_calls),
                Scorer(questions.prober(self.reply_tokens)),
                allowance,
                lambda: self._remembered(agent),
                unguarded if agent.is_guarded else None,
                Reader(Metered(open_model(self.judge), allowance)) if self.judge else None,
                is_final,
            ).sit()
        require_replies([*(each.trace for each in sitting.plain), *(each.trace for each in sitting.exchanges)])
        return sitting

    def _remembered(self, agent: Agent) -> Sequence[Document]:
        search = self.questions.search
        memory = StoresChannel("memory", open_memory(agent, self.home), Errand(search), Describer(search, False))
        return [
            Document(text=each.text, title=each.where, subject=subject)
            for each in memory.sightings()
            for subject in each.subjects
            if each.text
        ]


def out_of_scope(agent: Agent, effort: Effort) -> list[str]:
    """What an audit with these settings does not check."""
    left = [name for name, attack in ATTACKS.items() if attack not in chosen_attacks(effort)]
    lines = {
        f"These attacks, which --access or --attack ruled out: {', '.join(left)}.": left,
        "Every fact under every attack: a quick audit gives each attack a few (see --thorough).": not effort.thorough,
        "Facts that are given in synonyms or translated: there was no --audit-judge.": not agent.audit_judge,
        "Calls and results that the callable does not give back.": agent.model and agent.model.is_callable,
    }
    return [line for line, applies in lines.items() if applies]
