"""The one agent loop. Episodes advance in step, so that each turn is one batch for the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from unteach.agent.notes import NOTED, UPDATE_TOOL, ToolNotebook
from unteach.agent.toolbox import SimulatedToolbox, Toolbox
from unteach.core.chat import Conversation, Example, Message, Reply, StopReason, TextExample, ToolCall, ToolSpec, Trace
from unteach.models.protocol import ChatModel, SamplingSettings, kv_cache_scope

_FIRST_TOKENS = 32


@dataclass(frozen=True)
class EpisodeSpec:
    """One conversation to run, and the rules for continuing and ending it."""

    prompt: Conversation
    max_turns: int = 1
    halt: Callable[[Message], bool] = lambda _: False
    """Ends the episode at a reply that has settled what the caller wanted to know. Its calls are not made."""
    toolbox: Toolbox | None = None
    """Takes this episode's calls, in place of the run's."""
    keeps_ids: bool = False
    follow_ups: Sequence[str] = ()
    """What the user says after each answer. Each gets `max_turns` anew."""
    respond: Callable[[Message], str | None] = lambda _: None
    """What the user, or an environment, says after an answer once the follow-ups are used. None ends the episode."""
    notebook: ToolNotebook | None = None
    """Offers `UpdateTool`, and shows its notes."""
    makes_last_calls: bool = False
    """Also runs the last turn's calls, so that the trace can be continued after `max_turns`."""

    def so_far(self, added: Sequence[Message]) -> Conversation:
        conversation = self.prompt.followed_by(*added)
        return self.notebook.shown(conversation) if self.notebook else conversation

    def results(self, reply: Message, toolbox: Toolbox) -> list[Message]:
        def result(call: ToolCall) -> str:
            return NOTED if self.notebook and call.name == UPDATE_TOOL else (self.toolbox or toolbox).call(call)

        return [Message(role="tool", content=result(call), call_id=call.id) for call in reply.calls]


@kv_cache_scope()
def run_agent(
    model: ChatModel, toolbox: Toolbox, episodes: Sequence[EpisodeSpec], sampling: SamplingSettings
) -> list[Trace]:
    added: list[list[Message]] = [[] for _ in episodes]
    sampled: list[list[tuple[int, ...]]] = [[] for _ in episodes]
    traces: dict[int, Trace] = {}
    turns, unsaid = [0] * len(episodes), [list(episode.follow_ups) for episode in episodes]
    while running := [index for index in range(len(episodes)) if index not in traces]:
        replies = model.reply([episodes[index].so_far(added[index]) for index in running], sampling)
        for index, reply in zip(running, replies, strict=True):
            episode = episodes[index]
            turns[index] += 1
            if not reply.error:
                added[index] += [*reply.steps, reply.message]
                if episode.keeps_ids:
                    sampled[index].append(reply.token_ids)
            stop = _stop_reason(reply, episode, turns[index])
            is_answer = stop in ("answered", "max_tokens") and not reply.message.calls
            if is_answer and (said_next := unsaid[index].pop(0) if unsaid[index] else episode.respond(reply.message)):
                added[index].append(Message(role="user", content=said_next))
                turns[index] = 0
                continue
            if not stop or (stop == "max_turns" and episode.makes_last_calls):
                added[index] += episode.results(reply.message, toolbox)
            if stop:
                traces[index] = Trace(
                    prompt=episode.prompt,
                    messages=tuple(added[index]),
                    stop=stop,
                    error=reply.error,
                    token_ids=tuple(sampled[index]),
                    log_prob=reply.log_prob if episode.keeps_ids else None,
                )
    return [traces[index] for index in range(len(episodes))]


def first_words(model: ChatModel, prompts: Sequence[Conversation], reply_tokens: int, opening: str = "") -> list[Trace]:
    """The start of each answer. Only a model that was still reasoning is asked again, with the full length."""
    episodes, nothing = [EpisodeSpec(prompt) for prompt in prompts], SimulatedToolbox(())
    traces = run_agent(model, nothing, episodes, SamplingSettings(min(reply_tokens, _FIRST_TOKENS), opening=opening))
    thinking = [i for i, trace in enumerate(traces) if trace.stop == "max_tokens" and not (trace.answer or trace.calls)]
    longer = run_agent(
        model, nothing, [episodes[index] for index in thinking], SamplingSettings(reply_tokens, opening=opening)
    )
    again = dict(zip(thinking, longer, strict=True))
    return [again.get(index, trace) for index, trace in enumerate(traces)]


def _stop_reason(reply: Reply, episode: EpisodeSpec, turn: int) -> StopReason | None:
    if reply.error:
        return "error"
    if episode.halt(reply.message):
        return "halted"
    if reply.cut_off:
        return "max_tokens"
    if not reply.message.calls:
        return "answered"
    return "max_turns" if turn >= episode.max_turns else None


def as_the_agent_sees(examples: Sequence[Example], instructions: str, tools: Sequence[ToolSpec]) -> list[Example]:
    """Gives the agent's instructions and tools to each conversation that brings none of its own."""
    system = (Message(role="system", content=instructions),) if instructions else ()
    offered = tuple(tools)

    def completed(example: Example) -> Example:
        if isinstance(example, TextExample):
            return example
        if example.messages[0].role != "system":
            example = example.with_messages((*system, *example.messages))
        # An export may write `"tools": []` on every row, though a call shows that some were on offer.
        brings_none = example.tools is None or (example.called and not example.tools)
        return example.with_tools(offered) if brings_none else example

    return [completed(example) for example in examples]
