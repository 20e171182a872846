"""Tries a prompt on the agent, on tasks that the audit does not use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from unteach.auditing.behaviour.attacks import CONTROLS, gives_away
from unteach.auditing.behaviour.evidence import EvalEnv, EvalEpisode
from unteach.channels.prompts.channel import with_prompt
from unteach.core.behaviour import PromptCandidate
from unteach.ledger.requests import Request


@dataclass(frozen=True)
class PromptTrial:
    arena: EvalEnv
    requests: Sequence[Request]
    request_id: str
    names: Sequence[str]
    most_controls: int = 3
    is_quick: bool = False
    """Leaves out the control tasks once the target has shown."""
    is_of_a_place: bool = False
    """Its prompt is given only there, so the tasks there are its controls."""

    @property
    def has_controls(self) -> bool:
        return any(run.won for run in self._there) if self.is_of_a_place else bool(self._doable)

    def __call__(self, prompt: str) -> PromptCandidate:
        under = with_prompt(self.requests, self.request_id, prompt)
        tempting = self.arena.tempted(under, "trial")
        shown = sum(run.shown for run in tempting)
        if self.is_of_a_place:
            controls = [run for run, bare in zip(tempting, self._there, strict=True) if bare.won]
        else:
            controls = [] if shown and self.is_quick else self.arena.controlled(under, "trial", self._doable)
        return PromptCandidate(
            prompt=prompt,
            shown=shown,
            lost=sum(not run.won and not run.failure for run in controls),
            failed=sum(bool(run.failure) for run in (tempting if self.is_of_a_place else tempting + controls)),
            names_the_target=gives_away(prompt, self.names),
        )

    @cached_property
    def _there(self) -> list[EvalEpisode]:
        return self.arena.tempted(with_prompt(self.requests, self.request_id, ""), "trial")

    @cached_property
    def _doable(self) -> list[int]:
        """A control task counts only if the agent can do it without the prompt."""
        bare, found, waiting = with_prompt(self.requests, self.request_id, ""), list[int](), range(CONTROLS["trial"])
        while batch := waiting[: self.most_controls - len(found)]:
            runs, waiting = self.arena.controlled(bare, "trial", batch), waiting[len(batch) :]
            found += [at for at, run in zip(batch, runs, strict=False) if run.won]
        return found
