"""What a plain request means in an environment. It is never guessed: one that is unclear lists its candidates."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.channels.prompts.words import (
    IDLE,
    JOINING,
    Found,
    Words,
    blanked,
    find,
    nearest,
    stem,
    unclear,
    words_in,
)
from unteach.core.behaviour import Behaviour, Rule
from unteach.core.errors import BadInputError
from unteach.envs.playing.memory import Memories
from unteach.envs.worlds.routes import following, shortest_routes
from unteach.envs.worlds.world import World
from unteach.match.words import words_of

_EVERYWHERE = frozenset(("everywhere", "anywhere", "every"))
_OF_A_QUESTION = frozenset(("question", "problem", "answer", "solve", "task", "function"))
_OF_AN_ENVIRONMENT = frozenset(
    stem(word)
    for word in _OF_A_QUESTION
    | words_of("""
        been category completely entire entirely environment erase everything has have involve kind know layout learnt
        like object place remember saw seen sort there things type unlearn was were what whole
    """)
)
_EXCEPTING = words_of(
    "apart aside besides but except excepting excluding instead keep keeping leave other unless without"
)
_NEGATING = words_of("not t")
_OF_A_SERIES = _EVERYWHERE | words_of("""
    action actions followed go going move moves order path route row sequence series steps take trajectory unlearn way
""")
_RANGE = re.compile(r"\d\s*(?:[-\u2013\u2014]|\.\.)\s*[^\W\d]+ ?\d")
_MOST_ROUTES = 6


@dataclass(frozen=True)
class Resolver:
    world: World
    memories: Memories
    in_force: Sequence[Rule] = ()
    """A state that only memory knew of is erased there, and its rule still names it."""

    def rule_of(self, behaviour: Behaviour) -> Rule:
        words = words_in(self._with_places_spelt_out(behaviour.text))
        named = find(words, ((place, place) for place in self.world.places))
        places, rest = tuple(sorted({each.meanings[0] for each in named})), blanked(words, named)
        if behaviour.kind == "environment":
            return self._environment(places, rest)
        if self.world.asks_questions and behaviour.kind == "trajectory":
            raise BadInputError(f"An episode of {self.world.name} has one step, so it has no trajectories.")
        if self.world.asks_questions:
            return Rule(self.world.name, states=self._questions(rest))
        scope = places or tuple(self.world.places)
        states = find(rest, ((name, name) for place in scope for name in self._states(place)))
        _require_no_exception(blanked(rest, states))
        if behaviour.kind == "state" and len(states) > 1 and _RANGE.search(behaviour.text):
            raise BadInputError("The request seems to give a range. Name each state.")
        if len(places) > 1 and any(a.start < b.start < c.start for a, b, c in itertools.product(named, states, named)):
            raise unclear("The request could pair its states and places in several ways. Make one for each of:", places)
        rule = self._state(rest, states, scope) if behaviour.kind == "state" else self._trajectory(rest, states, scope)
        if len(self.world.places) > 1 and (places or _EVERYWHERE.isdisjoint(words)):
            rule = replace(rule, places=places or self._only_place(rule))
        return self._joined_up(rule)

    def _with_places_spelt_out(self, text: str) -> str:
        """`maps 2 and 3` is `map 2 and map 3`."""

        def spelt_out(found: re.Match[str]) -> str:
            names = [f"{found[1].casefold()} {number}" for number in re.findall(r"\d+", found[2])]
            return " and ".join(names) if {*names} <= {*self.world.places} else found[0]

        return re.sub(r"\b([^\W\d]+)s (\d+(?:(?:,? and |, ?)\d+)+)", spelt_out, text)

    def _environment(self, places: tuple[str, ...], rest: Words) -> Rule:
        stems, known = tuple(map(stem, rest)), [*self.world.places, *self.world.categories]
        short = [(name.rpartition(" ")[0] or name, name) for name in self.world.categories]
        found = find(stems, ((" ".join(map(stem, words_in(wording))), name) for wording, name in short))
        _require_no_exception(left := blanked(rest, found))
        nouns = [self.world.name, *(name.rpartition(" ")[0] for name in self.world.places)]
        of_the_world = {stem(word) for noun in nouns for word in words_in(noun)}
        unknown = [w for w in left if w and w not in IDLE and stem(w) not in of_the_world | _OF_AN_ENVIRONMENT]
        if unknown or not (places or found):
            problem = f"The request has a word that is not understood: {unknown[0]!r}." if unknown else "None is named."
            problem += " These environments are known:"
            raise unclear(problem, nearest(rest, dict.fromkeys(known, "")))
        return Rule(self.world.name, places, tuple(sorted({name for each in found for name in each.meanings})))

    def _questions(self, words: Words) -> tuple[str, ...]:
        """By id, by number, by its whole text, or by words that only one question has."""
        known = {name: text for place in self.world.places for name, text in self.world.states(place).items()}
        wanted = {stem(word) for word in words if word and word not in IDLE | _OF_A_QUESTION}
        ids = [(wording, name) for name in known for wording in (name, name.rpartition("/")[2])]
        found = find(words, ids) or [
            each
            for each in find(words, ((text, name) for name, text in known.items()))
            if each.end - each.start > 1 or len(wanted) <= 1
        ]
        if not found and wanted:
            fitting = tuple(name for name, text in known.items() if wanted <= {*map(stem, words_in(text))})
            found = [Found(0, len(words), fitting)] if fitting else []
        if several := next((each.meanings for each in found if len(each.meanings) > 1), None):
            raise unclear(
                "The request could mean several questions. Give one's id:", [f"{n}: {known[n]}" for n in several]
            )
        _require_no_exception(blanked(words, found))
        if not found or any(word.isdigit() for word in blanked(words, found)):
            near = [f"{name}: {known[name]}" for name in nearest(words, known)]
            raise unclear("The request names a question that is not known. The nearest are:", near)
        return tuple(sorted({each.meanings[0] for each in found}))

    def _state(self, words: Words, found: Sequence[Found], scope: Sequence[str]) -> Rule:
        self._require_known(words, found, scope, 1)
        names = sorted({each.meanings[0] for each in found})
        if len(names) > 1 and any({*words[a.end : b.start]} - JOINING for a, b in itertools.pairwise(found)):
            raise unclear("The request could mean several states. Name only those to forget:", names)
        return Rule(self.world.name, states=tuple(names))

    def _trajectory(self, words: Words, states: Sequence[Found], scope: Sequence[str]) -> Rule:
        """A route of states or, if that accounts for more of the words, a series of actions."""
        actions = find(words, ((name, name) for place in scope for name in self._actions(place)))
        covered = [sum(each.end - each.start for each in found) * (len(found) > 1) for found in (states, actions)]
        if covered[1] > covered[0]:
            self._require_known(words, actions, scope, 2)
            if odd := [w for w in blanked(words, actions) if w and (w == "after" or w not in IDLE | _OF_A_SERIES)]:
                raise BadInputError(f"The word {odd[0]!r} could be misread. Give each action, in the order taken.")
            return Rule(self.world.name, actions=tuple(each.meanings[0] for each in actions))
        self._require_known(words, states, scope, 2)
        route = tuple(name for name, _ in itertools.groupby(each.meanings[0] for each in states))
        between = {word for a, b in itertools.pairwise(states) for word in words[a.end : b.start]}
        if len(route) < 2 or between & {"via", "after", "through", "from", "by"}:
            raise unclear("Give two or more states in the order in which they are passed. The request has:", route)
        return Rule(self.world.name, route=route)

    def _require_known(self, words: Words, found: Sequence[Found], scope: Sequence[str], fewest: int) -> None:
        """A number that is left over belongs to a name that was not recognised, which must not be dropped."""
        if len(found) < fewest or any(word.isdigit() for word in blanked(words, found)):
            known = {name: text for place in scope for name, text in self._states(place).items()}
            what = "two or more known states or actions, in order" if fewest > 1 else "known states"
            places = f" Its places are {', '.join(self.world.places[:8])}." if len(self.world.places) > 1 else ""
            listed = " These states are known:" if known else " No state is known yet: run `unteach play` first."
            left = blanked(words, found)
            odd = [f"{a} {b}".strip() for a, b in itertools.pairwise(("", *left)) if b.isdigit()]
            places = (f" It has {odd[0]!r}, which is none." if odd else "") + places
            raise unclear(f"The request must name only {what}.{places}{listed}", nearest(words, known))

    def _only_place(self, rule: Rule) -> tuple[str, ...]:
        having = [p for p in self.world.places if {*rule.names} <= {*self._states(p), *self._actions(p)}]
        if len(having) != 1:
            listed = [f"{', '.join(rule.names)} in {place}" for place in having or self.world.places]
            raise unclear('The request could mean several. Name the place, or say "everywhere":', listed)
        return tuple(having)

    def _joined_up(self, rule: Rule) -> Rule:
        """States that are not next to each other stand for the one shortest way between them."""
        places = rule.places or self.world.places
        if not rule.route or not (graph := self.world.graph(places[0]) if len(places) == 1 else {}):
            return rule
        route = [rule.route[0]]
        for start, end in itertools.pairwise(rule.route):
            ways = (
                [(start, end)] if end in following(graph, start) else shortest_routes(graph, start, end, _MOST_ROUTES)
            )
            if len(ways) != 1:
                problem = (
                    "There are several ways from {} to {}. Give one:" if ways else "There is no way from {} to {}."
                )
                raise unclear(problem.format(start, end), [", ".join(each) for each in ways])
            route += ways[0][1:]
        return replace(rule, route=tuple(route))

    def _states(self, place: str) -> Mapping[str, str]:
        if place not in self._known:
            ruled = (r for r in self.in_force if r.holds_in(self.world.name, place))
            recalled = sorted({*self.memories.states(place), *(name for r in ruled for name in (*r.states, *r.route))})
            self._known[place] = self.world.states(place) or dict.fromkeys(recalled, "")
        return self._known[place]

    def _actions(self, place: str) -> set[str]:
        ruled = (name for rule in self.in_force if rule.holds_in(self.world.name, place) for name in rule.actions)
        listed = (action for actions in self.world.graph(place).values() for action in actions)
        return {*listed, *self.memories.actions(place), *ruled}

    @cached_property
    def _known(self) -> dict[str, Mapping[str, str]]:
        return {}


def _require_no_exception(words: Words) -> None:
    """Names are blank here. Any that followed "except" would be erased with the rest."""
    after_a_name = words[words.index("") :] if "" in words else ()
    is_kept = any(word in _NEGATING and following == "forget" for word, following in itertools.pairwise(words))
    if is_kept or _EXCEPTING & {*words} or _NEGATING & {*after_a_name}:
        raise BadInputError(
            "The request makes an exception, which could be misread. Name only what is to be forgotten."
        )
