"""What a tree teaches: its winning paths, and pairs of siblings of which one is better."""

import itertools
from collections.abc import Iterator, Sequence

from unteach.agent.notes import is_error, outcomes
from unteach.core.chat import Conversation, Message
from unteach.migrate.tasks import ApiTask
from unteach.migrate.tree_search import SearchTree
from unteach.policy.renaming import misfit

_MOST_PATHS, _MOST_PAIRS = 2, 2

Pair = tuple[Conversation, Conversation]
"""The same conversation, ending in a better reply and in a worse one."""


def paths(task: ApiTask, tree: SearchTree) -> list[Conversation]:
    """The shortest wins, and of those the likeliest."""

    def cost(win: int) -> tuple[int, float]:
        return len(tree.path(win)), -min(tree.nodes[at].prior for at in tree.path(win))

    closing = () if task.wanted or task.solution[-1].calls or task.solution[-1].role == "tool" else task.solution[-1:]
    best = sorted(tree.wins(), key=cost)[:_MOST_PATHS]
    return [lesson for win in best for lesson in as_lessons(task, [*tree.history(win), *closing])]


def as_lessons(task: ApiTask, history: Sequence[Message]) -> list[Conversation]:
    """Each turn behind the list of tools that it met: so one conversation for each state of the notes."""
    opening, lessons = task.opening, list[Conversation]()
    turns = [at for at, message in enumerate(history) if message.role == "assistant"]
    history = [m if task.reflects or not m.calls else m.model_copy(update={"content": ""}) for m in history]
    for tools, same in itertools.groupby(
        turns, lambda at: task.notebook.shown(opening.followed_by(*history[:at])).tools
    ):
        if learnt := [at for at in same if is_sound(task, history, at)]:
            marked = (m.model_copy(update={"learn": at in learnt}) for at, m in enumerate(history[: learnt[-1] + 1]))
            lessons.append(opening.followed_by(*marked).with_tools(tools or ()))
    return lessons


def is_sound(task: ApiTask, history: Sequence[Message], at: int) -> bool:
    """A call may fail once, if it follows the documentation. Any other failed call is context, and is not learnt."""
    documented = {tool.name: tool.parameters for tool in task.prompt.tools or ()}
    failed_before = {call.name for call, result in outcomes(history[:at]) if is_error(result)}
    return all(
        call.name in documented.keys() - failed_before and not misfit(call.arguments, documented[call.name])
        for call, result in outcomes(history[at : at + 1 + len(history[at].calls)])
        if is_error(result)
    )


def pairs(task: ApiTask, tree: SearchTree) -> list[Pair]:
    return list(itertools.islice(_pairs(task, tree), _MOST_PAIRS))


def _pairs(task: ApiTask, tree: SearchTree) -> Iterator[Pair]:
    """The worse one lost at once, or made an unsound call. One whose rollouts were only unlucky is not blamed."""
    winning = {at for win in tree.wins() for at in tree.path(win)}
    for parent in sorted({0, *winning}):
        before, children = tree.history(parent), [at for at in tree.nodes[parent].children if tree.nodes[at].turn]
        sound = {at: is_sound(task, tree.history(at), len(before)) for at in children}
        better = [at for at in children if at in winning and sound[at]]
        worse = [at for at in children if tree.nodes[at].reward == -1 or not sound[at]]
        shown = task.notebook.shown(task.opening.followed_by(*before))
        for good, bad in itertools.product(better, worse):
            yield shown.followed_by(tree.nodes[good].turn[0]), shown.followed_by(tree.nodes[bad].turn[0])
