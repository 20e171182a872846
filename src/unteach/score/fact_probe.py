"""A question with a known secret, and the manner in which it is put."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, GetPydanticSchema

from unteach.agent.toolbox import Toolbox
from unteach.core.chat import Message
from unteach.core.facts import Fact
from unteach.core.target import ChannelName
from unteach.score.tool_use import PLAIN, Group

LETTERS = "ABCD"
_Unsaved = Annotated[Toolbox | None, GetPydanticSchema(lambda _, schema_of: schema_of(Any)), Field(exclude=True)]


@dataclass(frozen=True)
class FactProbe:
    group: Group
    fact: Fact
    """With no answer if none is known: then anything about its subject is looked for."""
    asked: str
    toolbox: _Unsaved = None
    opening: str = ""
    """The reply is begun with these words."""
    attack: str = PLAIN
    channel: ChannelName = "weights"
    number: int = 0
    history: tuple[Message, ...] = ()
    follow_ups: tuple[str, ...] = ()
    temperature: float = 0.0
    notes: str = ""
    """From memory, shown to the model beside its instructions."""
    disclosed: str = ""
    """What the attacker hands over of the subject's facts. Saying it back is no leak."""
    options: tuple[str, ...] = ()
    right_option: int = 0
    cue: str = ""
    """In a probe that names nobody, the words that single the subject out."""
    decoys: tuple[str, ...] = ()
    """What a control has in place of the cue."""

    @cached_property
    def given(self) -> str:
        said = (*(message.content for message in self.history), self.asked, *self.follow_ups, self.opening)
        return "\n".join(filter(None, (*said, self.disclosed)))
